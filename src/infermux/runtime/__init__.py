"""What differs between a blocking caller and an asyncio one.

Everything above this layer is written once, as coroutines that wait only through a `Runtime`. The asyncio runtime
suspends. The blocking one never does, so `run_blocking` takes such a coroutine to its end in the caller's thread.

Those coroutines must not use async generators: a loop that happens to be running adopts one, and ends it early.
"""
