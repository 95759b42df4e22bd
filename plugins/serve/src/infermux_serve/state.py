"""`provider_state`: a reply's signatures and encrypted reasoning, sealed for the trip to the caller and back.

It is encrypted because it names the provider's address, and authenticated because providers send its blocks on as
they are, so a forged one could carry any URL or file past the checks on media.
"""

import base64
import functools
import hashlib

import orjson
from cryptography.fernet import Fernet, InvalidToken

from infermux import ChatMessage
from infermux_serve.documents import dumps
from infermux_serve.policy import Policy

FIELD = "provider_state"
_VERSION = 1
"""Callers keep states in their histories, so it is a stored format. A state with no version is of the first."""


def seal(message: ChatMessage, policy: Policy) -> str | None:
    """None if the message has nothing that its provider needs again."""
    if message.origin is None:
        return None
    calls = {call.id: call.extra for call in message.tool_calls or () if any(call.extra.values())}
    if not (calls or message.reasoning_content or any(message.extra.values())):
        return None
    return _cipher(policy.secret).encrypt(dumps([_VERSION, message.origin, message.extra, calls])).decode()


def restore(message: ChatMessage, policy: Policy) -> bool:
    """Replaces a message's `provider_state` by what it holds. False if another secret, or a newer format, sealed it."""
    token = message.extra.pop(FIELD)
    try:
        *head, origin, extra, calls = orjson.loads(_cipher(policy.secret).decrypt(token))
    except (InvalidToken, TypeError, ValueError):
        return False
    if head not in ([], [_VERSION]):
        return False
    message.origin = origin
    message.extra.update(extra)
    for call in message.tool_calls or ():
        call.extra.update(calls.get(call.id, {}))
    return True


@functools.lru_cache(maxsize=16)
def _cipher(secret: str) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(hashlib.sha256(secret.encode()).digest()))
