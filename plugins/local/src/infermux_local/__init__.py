"""Providers for models on your own machine."""

from infermux_local.embedded.engine import Transformers
from infermux_local.llamacpp import LlamaCpp
from infermux_local.lmstudio import LMStudio
from infermux_local.ollama import Ollama
from infermux_local.sglang import SGLang
from infermux_local.tgi import TGI

__all__ = ["TGI", "LMStudio", "LlamaCpp", "Ollama", "SGLang", "Transformers"]
