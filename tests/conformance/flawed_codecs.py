"""Flawed codecs, each with the check that must catch it and words of that check's complaint."""

import unicodedata

import pytest

from infermux import (
    Finish,
    OpenAICodec,
)
from tests.conformance.toy_engine import draws

FLAWED_CODECS = []


def codec_caught_by(check, words):
    def register(kind):
        FLAWED_CODECS.append(pytest.param(kind, check, words, id=f"{check}-{kind.__name__}"))
        return kind

    return register


@codec_caught_by("cut_streams", "gave the answer 'Continue'")
class FinishesEveryEvent(OpenAICodec):
    def decoder(self, call):
        decode = super().decoder(call)
        return lambda payload, event: [*decode(payload, event), Finish()]


@codec_caught_by("rate_limits", "HTTP 429")
class ForgetsRetryAfter(OpenAICodec):
    def error(self, status, payload, headers):
        return super().error(status, payload, {})


@codec_caught_by("rate_limits", "the retry after")
class UsesUpTheCall(OpenAICodec):
    def body(self, call):
        return super().body(call) | {"temperature": call.settings.pop("temperature")}


@codec_caught_by("error_bodies", "KeyError")
class TrustsTheErrorsShape(OpenAICodec):
    def error(self, status, payload, headers):
        return super().error(status, payload["error"], headers)


@codec_caught_by("error_bodies", "the walrus is out")
class LosesTheServersWords(OpenAICodec):
    def error(self, status, payload, headers):
        return super().error(status, "", headers)


@codec_caught_by("settings_are_sent", "accepted: seed, tools")
class DropsFields(OpenAICodec):
    def body(self, call):
        return {name: value for name, value in super().body(call).items() if name not in ("seed", "tools")}


@codec_caught_by("settings_are_sent", "without temperature=0 and seed=0")
class DropsWhatIsFalse(OpenAICodec):
    def body(self, call):
        return {name: value for name, value in super().body(call).items() if value}


@codec_caught_by("settings_are_sent", "without temperature=0.")
class TakesZeroForTheDefault(OpenAICodec):
    def body(self, call):
        return super().body(call) | {"temperature": call.config.temperature or 1.0}


class Rewrites(OpenAICodec):
    def body(self, call):
        body = super().body(call)
        return body | {"messages": self.rewritten(body["messages"], call)}

    def rewritten(self, messages, call):
        return [{"role": message.role, "content": self.text(message)} for message in call.messages]


@codec_caught_by("messages_are_sent", "whatever the system message says")
class DropsTheSystemMessage(Rewrites):
    def rewritten(self, messages, call):
        return [message for message in messages if message["role"] != "system"]


@codec_caught_by("messages_are_sent", "whatever an earlier message says")
class SendsOnlyTheLastMessage(Rewrites):
    def rewritten(self, messages, call):
        return messages[-1:]


@codec_caught_by("messages_are_sent", "whatever the last message says")
class StreamsOnlyTheFirstMessage(Rewrites):
    def rewritten(self, messages, call):
        return messages[:1] if call.stream else messages


@codec_caught_by("messages_are_sent", "whatever an earlier reply says")
class DropsReplies(Rewrites):
    def rewritten(self, messages, call):
        return [message for message in messages if message["role"] != "assistant"]


@codec_caught_by("messages_are_sent", "whatever a message's last part says")
class SendsOnlyTheFirstPart(Rewrites):
    def text(self, message):
        return message.content if isinstance(message.content, str) else message.content[0]["text"]


@codec_caught_by("messages_are_sent", "not ASCII is lost")
class StripsAllButAscii(Rewrites):
    def text(self, message):
        return unicodedata.normalize("NFKD", message.text).encode("ascii", "ignore").decode()


@codec_caught_by("messages_are_sent", "for '日本' and")
class ReplacesAllButLatin(Rewrites):
    def text(self, message):
        return message.text.encode("latin-1", "replace").decode("latin-1")


@codec_caught_by("model_is_sent", "the same for the models")
class HardCodesTheModel(OpenAICodec):
    def body(self, call):
        return super().body(call) | {"model": "fake"}


@codec_caught_by("model_is_sent", "the same for the models")
class HardCodesTheModelAndNumbersItsRequests(HardCodesTheModel):
    def encode(self, call):
        operation = super().encode(call)
        operation.headers = {"x-request-id": str(next(draws))}
        return operation


@codec_caught_by("hidden_keys", "the error for a refused key")
class KeepsTheErrorsBody(OpenAICodec):
    def error(self, status, payload, headers):
        error = super().error(status, payload, headers)
        error.body = payload
        return error
