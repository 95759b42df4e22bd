"""InferEngine, and what it gives every provider: validation, retries, time limits, streams and their assembly."""
