"""The `vllm` provider for infermux."""

from infermux_vllm.engine import VLLM

__all__ = ["VLLM"]
