"""The command line. Results go to stdout, and everything else to stderr."""

from infermux.cli.app import main

__all__ = ["main"]
