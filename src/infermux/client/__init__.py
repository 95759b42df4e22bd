"""Engines that speak HTTP: HttpEngine with a codec, and InferClient with the OpenAI-compatible one."""
