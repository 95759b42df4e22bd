"""Whether and when to try again."""

import logging
import random
import time

from infermux.engine.options import Options
from infermux.errors import InferError
from infermux.runtime.base import Runtime
from infermux.runtime.channel import sleep

_FIRST_BACKOFF = 0.5
_LONGEST_BACKOFF = 8.0

log = logging.getLogger("infermux")
log.addHandler(logging.NullHandler())
# Not the shared generator: that would disturb a caller's seeded numbers, and make forked workers retry in step.
_jitter = random.SystemRandom()


async def wait_to_retry(runtime: Runtime, error: InferError, attempts: int, options: Options, deadline: float) -> bool:
    """Wait as long as the failure calls for. False, at once, if there is to be no other attempt."""
    if not error.retryable or attempts > options.max_retries:
        return False
    asked = error.retry_after
    if asked is None:
        delay = min(_FIRST_BACKOFF * 2 ** min(attempts - 1, 16), _LONGEST_BACKOFF) * _jitter.uniform(0.5, 1)
    elif asked > options.max_retry_wait or time.monotonic() + asked >= deadline:
        return False
    else:
        delay = asked + min(asked / 10, 1) * _jitter.random()
    if time.monotonic() + delay >= deadline:
        return False
    log.info("attempt %d failed, and the next is in %.2f s: %s", attempts, delay, error)
    await sleep(runtime, delay)
    return True
