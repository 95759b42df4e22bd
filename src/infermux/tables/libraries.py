"""The optional libraries, imported only when a file needs them."""

import importlib
from typing import Any

from infermux.errors import ConfigError

_FORMATS = {"openpyxl": "xlsx", "pyarrow": "Parquet"}


def require(module: str) -> Any:
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ConfigError(f"{_FORMATS[package]} files need {package}. Run: pip install {package}") from error
