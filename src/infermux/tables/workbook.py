"""The cells of an xlsx file, streamed.

openpyxl's own reader holds every string in memory, and gives a formula that was never calculated as a blank. So the
XML is walked here, and openpyxl supplies what it knows of dates and number formats.
"""

import posixpath
import re
import tempfile
import zlib
from array import array
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, time
from typing import IO, Any
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser, fromstring
from zipfile import BadZipFile, ZipFile

from infermux.errors import ConfigError
from infermux.protocol import jsontext
from infermux.tables.libraries import require
from infermux.tables.rows import MAX_ROW

MAX_UNPACKED = 8 * 2**30
MAX_RATIO = 200
_SMALL = 64 * 2**20

_ESCAPE = re.compile("_x([0-9A-Fa-f]{4})_")
_PADDED = re.compile(r"[-+ ()/]*0(?:[-+ ()/]*0)+")
_TRUE = ("1", "true")


class Uncalculated(str):
    """The text of a formula whose result the file does not have."""


@dataclass(frozen=True, slots=True)
class Sheet:
    title: str
    part: str
    hidden: bool


class Workbook:
    def __init__(self, file: IO[bytes], name: str, stack: ExitStack) -> None:
        self._name = name
        self._dates = require("openpyxl.utils.datetime")
        self._formats = require("openpyxl.styles.numbers")
        self._column_number = require("openpyxl.utils").column_index_from_string
        # Shared strings are most of a workbook, so they wait on disk.
        self._strings = stack.enter_context(tempfile.SpooledTemporaryFile(8 * 2**20))  # noqa: SIM115
        self._offsets = array("Q", [0])
        with self._reading():
            self._zip = stack.enter_context(ZipFile(file))
            self._check_archive()
            self._load()

    def records(self, sheet: Sheet) -> Iterator[tuple[int, list[Any], bool]]:
        """Each row's number, its cells, and whether it is hidden. The size that the sheet declares is ignored."""
        with self._reading():
            number = 0
            for row in self._stream(sheet.part, "{*}worksheet/{*}sheetData"):
                number = int(row.get("r", number + 1))
                prefix = row.tag.removesuffix("row")
                cells: list[Any] = []
                for cell in row.iterfind(prefix + "c"):
                    if len(cell):
                        letters = cell.get("r", "").rstrip("0123456789")
                        cells += [None] * (self._column_number(letters) - 1 - len(cells) if letters else 0)
                        cells.append(self._value(cell, prefix))
                    elif "r" not in cell.attrib:
                        cells.append(None)
                yield number, cells, row.get("hidden") in _TRUE

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (BadZipFile, EOFError, LookupError, ParseError, RuntimeError, ValueError, zlib.error) as error:
            raise ConfigError(
                f"{self._name} is damaged ({error}). Open it in a spreadsheet and save it again."
            ) from None

    def _check_archive(self) -> None:
        names = self._zip.namelist()
        if "_rels/.rels" not in names or "xl/workbook.bin" in names or "word/document.xml" in names:
            raise ConfigError(
                f"{self._name} is not an xlsx workbook but another kind of zip file, such as .ods, .numbers, .xlsb or "
                ".zip. Save it as .xlsx or CSV, or unpack it."
            )
        packed = sum(part.compress_size for part in self._zip.infolist())
        unpacked = sum(part.file_size for part in self._zip.infolist())
        if unpacked > min(MAX_UNPACKED, max(_SMALL, MAX_RATIO * packed)):
            raise self._too_big(f"unpacks to {unpacked // 2**20:,} MB")

    def _too_big(self, how: str) -> ConfigError:
        return ConfigError(f"{self._name} {how}, which is past the limit for a workbook. Save the sheet as CSV.")

    def _load(self) -> None:
        main = next((part for kind, part in self._links("").values() if kind == "officeDocument"), "xl/workbook.xml")
        book, links = self._parse(main), self._links(main)
        self.sheets = []
        for sheet in book.iterfind("{*}sheets/{*}sheet"):
            kind, part = links[next((value for key, value in sheet.items() if key.endswith("}id")), "")]
            if kind == "worksheet":
                self.sheets.append(Sheet(sheet.attrib["name"], part, sheet.get("state", "visible") != "visible"))
        flags = {key for setting in book for key, value in setting.items() if value in _TRUE}
        self._epoch = self._dates.MAC_EPOCH if "date1904" in flags else self._dates.WINDOWS_EPOCH
        self._never_calculated = "fullCalcOnLoad" in flags
        parts = dict(links.values())
        self._styles = self._load_styles(parts["styles"]) if "styles" in parts else {}
        if "sharedStrings" in parts:
            for item in self._stream(parts["sharedStrings"], "{*}sst"):
                size = self._strings.write(_rich_text(item, item.tag.removesuffix("si")).encode())
                self._offsets.append(self._offsets[-1] + size)

    def _links(self, part: str) -> dict[str, tuple[str, str]]:
        """The kind and the path of each part that this one refers to, by id."""
        folder, file = posixpath.split(part)
        return {
            link.attrib["Id"]: (
                posixpath.basename(link.attrib["Type"]),
                posixpath.normpath(posixpath.join(folder, link.attrib["Target"])).lstrip("/"),
            )
            for link in self._parse(posixpath.join(folder, "_rels", f"{file}.rels"))
        }

    def _parse(self, part: str) -> Element:
        if self._zip.getinfo(part).file_size > _SMALL:
            raise self._too_big(f"has more than {_SMALL // 2**20} MB in {part}")
        return fromstring(self._zip.read(part))

    def _stream(self, part: str, path: str) -> Iterator[Element]:
        """The children of one element, each dropped from the tree once it is read."""
        builder = TreeBuilder()
        document = builder.start("document", {})
        parser = XMLParser(target=builder)
        pending = 0
        with self._zip.open(part) as file:
            while chunk := file.read(65_536):
                parser.feed(chunk)
                pending += len(chunk)
                if (parent := document.find(path)) is not None and len(parent) > 1:
                    yield from parent[:-1]  # The last may be unfinished.
                    del parent[:-1]
                    pending = 0
                if pending > MAX_ROW:
                    raise self._too_big(f"has a row of more than {MAX_ROW:,} characters")
        parser.close()
        yield from document.iterfind(f"{path}/*")

    def _load_styles(self, part: str) -> dict[str, Callable[[float], Any]]:
        """For each style that changes what a number means, how to convert the number."""
        styles = self._parse(part)
        # The East Asian date formats are built in too, but openpyxl does not list them.
        codes = dict.fromkeys([*range(27, 37), *range(50, 59)], "yyyy-mm-dd") | self._formats.BUILTIN_FORMATS
        for custom in styles.iterfind("{*}numFmts/{*}numFmt"):
            codes[int(custom.attrib["numFmtId"])] = custom.get("formatCode", "")
        return {
            str(index): convert
            for index, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
            if (convert := self._converter(codes.get(int(style.get("numFmtId", 0)), "")))
        }

    def _converter(self, code: str) -> Callable[[float], Any] | None:
        if self._formats.is_date_format(code):
            duration, has_time = self._formats.is_timedelta_format(code), "h" in code.lower()

            def to_date(number: float) -> Any:
                with suppress(OverflowError, ValueError):
                    value = self._dates.from_excel(number, self._epoch, timedelta=duration)
                    whole_day = isinstance(value, datetime) and value.time() == time.min and not has_time
                    return value.date() if whole_day else value
                return number

            return to_date
        pattern = re.sub(r'["\\]', "", code.partition(";")[0])
        return (lambda number: _pad(number, pattern)) if _PADDED.fullmatch(pattern) else None

    def _value(self, cell: Element, prefix: str) -> Any:
        kind, text = cell.get("t", "n"), cell.findtext(prefix + "v")
        if kind == "inlineStr" and (inline := cell.find(prefix + "is")) is not None:
            return _rich_text(inline, prefix)
        if (formula := cell.findtext(prefix + "f")) is not None:
            # Libraries that cannot calculate leave the result out, or write 0 and ask for a calculation on opening.
            missing = text is None or (not text and kind != "str")
            if missing or (text == "0" and kind == "n" and self._never_calculated):
                return Uncalculated(f"={formula}")
        if not text:
            return None
        match kind:
            case "s":
                start, end = self._offsets[int(text)], self._offsets[int(text) + 1]
                self._strings.seek(start)
                return self._strings.read(end - start).decode()
            case "n":
                number = int(text) if text.lstrip("-").isdigit() else float(text)
                convert = self._styles.get(cell.get("s", "0"))
                return convert(number) if convert else number
            case "b":
                return text in _TRUE
            case "d":
                return self._dates.from_ISO8601(text)
        return _unescape(text)


def _pad(number: float, pattern: str) -> float | str:
    """A number shown as 007 or 012-3456 is a code, and the zeros are part of it."""
    if number < 0 or number % 1 != 0:
        return number
    digits = str(int(number)).zfill(slots := pattern.count("0"))
    first = len(digits) - slots + 1
    return pattern.replace("0", "{}").format(digits[:first], *digits[first:])


def _rich_text(item: Element, prefix: str) -> str:
    """The runs of a string, without the phonetic guides that lie beside them."""
    runs = [item, *item.findall(prefix + "r")]
    return _unescape("".join(run.findtext(prefix + "t", "") for run in runs))


def _unescape(text: str) -> str:
    if "_x" in text:
        text = jsontext.mend(_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text))
    return text.replace("\r\n", "\n").replace("\r", "\n")
