"""The files of a bulk run: rows in from what people save, and tables out."""

from infermux.tables.cells import as_plain, as_text
from infermux.tables.header import fold_name
from infermux.tables.reading import read_rows
from infermux.tables.rows import Row, Rows, RowSource
from infermux.tables.writing import check_fits, output_format, write_table

__all__ = [
    "Row",
    "RowSource",
    "Rows",
    "as_plain",
    "as_text",
    "check_fits",
    "fold_name",
    "output_format",
    "read_rows",
    "write_table",
]
