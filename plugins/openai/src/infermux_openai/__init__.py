"""The `openai` provider for infermux."""

from infermux_openai.engine import OpenAI

__all__ = ["OpenAI"]
