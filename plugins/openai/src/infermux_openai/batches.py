"""The results of batch jobs that use the Responses API."""

from dataclasses import replace
from typing import Any

import attrs

from infermux import BatchEntry, Call, Codec, Decoder, OpenAIBatches
from infermux_openai.rules import api_for

_FAILED_EVENT = "response.failed"


class BatchesWithResponses(OpenAIBatches):
    def entry(self, item: Any) -> BatchEntry:
        entry, body = super().entry(item), (item.get("response") or {}).get("body")
        if not _is_failed_response(body):
            return entry
        # In the form of a stream's last event it reaches the decoder, which keeps what was paid for.
        return replace(entry, body={"type": _FAILED_EVENT, "response": body}) if entry.status < 400 else entry

    def decoder(self, codec: Codec, call: Call, body: Any) -> Decoder:
        """The call may be a stand-in, or come from an engine with another `api`, so only the body shows the API."""
        api = "responses" if "output" in body or body.get("type") == _FAILED_EVENT else "chat"
        if not call.model:
            call = replace(call, model=body.get("model"))
        if api != api_for(call) or call.options.reasoning_summary:
            call = replace(call, options=attrs.evolve(call.options, api=api, reasoning_summary=None))
        return codec.decoder(call)


def _is_failed_response(body: Any) -> bool:
    """One that has text or usage. Any other is a plain error."""
    return isinstance(body, dict) and body.get("status") == "failed" and bool(body.get("output") or body.get("usage"))
