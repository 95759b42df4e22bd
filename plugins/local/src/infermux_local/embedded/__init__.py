"""The transformers provider. Only `engine`, `options`, `worker` and `text` can be imported without torch."""
