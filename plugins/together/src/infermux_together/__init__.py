"""The `together` provider for infermux."""

from infermux_together.engine import Together

__all__ = ["Together"]
