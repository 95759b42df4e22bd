"""A row, made into a request."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from infermux.bulk.media import Images
from infermux.bulk.template import Template, find_column
from infermux.engine.settings import as_config
from infermux.errors import BadRequestError, ConfigError
from infermux.protocol import ChatCompletionRequest, CompletionRequest, InferRequest, jsontext
from infermux.tables import as_text

_ID_COLUMNS = ("custom_id", "conversation_id", "id")
_MEDIA = ("images", "audios", "videos")
_REQUEST_PARTS = ("tools", "tool_choice", "chat_template_kwargs")


@dataclass(slots=True)
class Prompt:
    request: InferRequest
    conversation: list[Any]
    """The messages as the row gave them, with files still named and not read."""
    model: str | None = None
    """A batch line's own."""


class Prompter:
    """`make` raises an InferError for a row that gives no request."""

    def __init__(
        self,
        *,
        template: str | None,
        system: str | None,
        raw: bool,
        id_column: str | None,
        image_column: str | None,
        media_root: str | os.PathLike[str] | None,
    ) -> None:
        if raw and (system is not None or image_column is not None):
            raise ConfigError("a raw completion has no system prompt and no images. Put the text in the template.")
        self.template = None if template is None else Template(template)
        self.raw = raw
        self.examples: list[Any] = []
        self._system = None if system is None else Template(system)
        self._id_column = id_column
        self._image_column = image_column
        self._images = Images(media_root)
        self.wanted = dict.fromkeys(self.template.names if self.template else (), "--template")
        """The columns that must exist, each with the flag that names it."""
        self.wanted |= dict.fromkeys(self._system.names if self._system else (), "--system")
        flags = ((id_column, "--id-column"), (image_column, "--image-column"))
        self.wanted |= {name: flag for name, flag in flags if name is not None}

    @property
    def expected(self) -> list[str]:
        """Names by which a table's header can be told from a title."""
        return [*self.wanted, *(() if self.template else ("prompt", "messages"))]

    def id_of(self, row: Mapping[str, Any], number: int) -> Any:
        for name in [self._id_column] if self._id_column else _ID_COLUMNS:
            column = find_column(row, name)
            if column is not None and (value := row[column]) not in (None, ""):
                return value if type(value) is int and abs(value) < 2**63 else as_text(value)
        return number

    def make(self, row: Mapping[str, Any]) -> Prompt:
        if self.template is not None:
            prompt = self._from_text(self.template.render(row))
        elif isinstance(row.get("body"), dict) and ("custom_id" in row or "url" in row):
            prompt = _from_batch_line(row)
        elif (messages := _messages_in(row)) is not None:
            prompt = self._from_messages(row, messages)
        else:
            prompt = self._from_text(self.prompt_in(row))
            if not self.raw and any(find_column(row, name) for name in (*_REQUEST_PARTS, *_MEDIA)):
                prompt = self._from_messages(row, prompt.conversation)
        if prompt.request.prompt is None:
            self._complete(prompt, row)
        elif self._system is not None or self.examples:
            raise BadRequestError("the row is a raw completion, which takes no system prompt or examples.")
        if (config := _structured(row, "config")) is not None:
            prompt.request.config = as_config(_without_nulls(config))
        return prompt

    @staticmethod
    def prompt_in(row: Mapping[str, Any]) -> str:
        column = find_column(row, "prompt") or (next(iter(row)) if len(row) == 1 else None)
        if column is None:
            raise BadRequestError(
                f"the row has neither 'messages' nor 'prompt'. Give a template that names its columns: "
                f"{', '.join(f'{{{name}}}' for name in list(row)[:12])}."
            )
        return as_text(row[column])

    def _from_text(self, text: str) -> Prompt:
        if not text.strip() and self._image_column is None:
            raise BadRequestError("the prompt is empty. Fill it in, or remove the row.")
        messages = [{"role": "user", "content": text}]
        return Prompt(InferRequest(prompt=text) if self.raw else InferRequest(messages), messages)

    def _from_messages(self, row: Mapping[str, Any], messages: Any) -> Prompt:
        if self.raw:
            raise BadRequestError("the row has messages, and a raw completion takes a prompt. Leave out --raw.")
        if not messages or not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
            raise BadRequestError("'messages' must be a list of objects, each with a role and content.")
        for name in ("audios", "videos"):
            if row.get(name):
                raise BadRequestError(f"a run cannot send {name}. Put them in the messages as content parts.")
        parts = {name: _structured(row, name) for name in _REQUEST_PARTS}
        parts["tool_choice"] = parts.get("tool_choice") or row.get("tool_choice") or None
        sent = [self._message(message) for message in messages]
        if self._image_column is None and row.get("images"):
            self._attach(sent, row["images"])
        return Prompt(InferRequest(sent, **parts), messages)

    def _message(self, message: dict[str, Any]) -> dict[str, Any]:
        """Without Oumi's id, or the nulls that a Parquet file gives each message for its neighbours' fields."""
        message = {key: value for key, value in message.items() if key != "id" and value is not None}
        if isinstance(content := message.get("content"), list):
            message["content"] = [self._part(part) if isinstance(part, dict) else part for part in content]
        return message

    def _part(self, part: dict[str, Any]) -> Any:
        kind, content = part.get("type"), part.get("content")
        if kind == "image_binary" or (kind == "image_path" and part.get("binary")):
            return self._images.encoded_part(part.get("binary"))
        if content is None:
            return _without_nulls(part)
        if kind in ("image_path", "image_url"):
            return self._images.part(content)
        return {"type": "text", "text": content} if kind == "text" else part

    def _complete(self, prompt: Prompt, row: Mapping[str, Any]) -> None:
        if self._image_column is None and self._system is None and not self.examples:
            return
        messages = list(prompt.request.messages)
        if self._image_column is not None and (column := find_column(row, self._image_column)) is not None:
            self._attach(messages, row[column])
        opening = self._opening(row, prompt.conversation)
        own = _count_instructions(prompt.conversation)
        prompt.request.messages = [*messages[:own], *opening, *self.examples, *messages[own:]]
        prompt.conversation = [*opening, *prompt.conversation]

    def _opening(self, row: Mapping[str, Any], messages: list[Any]) -> list[Any]:
        """A row's own system message wins over the run's."""
        if self._system is None or _count_instructions(messages):
            return []
        text = self._system.render(row)
        return [{"role": "system", "content": text}] if text else []

    def _attach(self, messages: list[Any], cell: Any) -> None:
        if isinstance(cell, str) and cell.lstrip().startswith("["):
            cell = _parsed(cell, "the list of images")
        images = [image for image in (cell if isinstance(cell, list) else [cell]) if image not in (None, "")]
        last = max((index for index, message in enumerate(messages) if message.get("role") == "user"), default=None)
        if images and last is None:
            raise BadRequestError("the row has images but no user message to put them in.")
        if images and last is not None:
            content = messages[last].get("content") or []
            parts = content if isinstance(content, list) else [{"type": "text", "text": content}]
            messages[last] = {**messages[last], "content": [*map(self._images.part, images), *parts]}


def _messages_in(row: Mapping[str, Any]) -> Any:
    """Training sets keep a conversation under `prompt` too."""
    messages, prompt = _structured(row, "messages"), row.get("prompt")
    return prompt if messages is None and isinstance(prompt, list) else messages


def _count_instructions(messages: list[Any]) -> int:
    roles = [message.get("role") in ("system", "developer") for message in messages]
    return roles.index(False) if False in roles else len(roles)


def _from_batch_line(row: Mapping[str, Any]) -> Prompt:
    body = row["body"]
    try:
        if "messages" in body:
            request = ChatCompletionRequest.from_dict(body).to_request()
            request.messages = body["messages"]
            return Prompt(request, body["messages"], body.get("model"))
        if isinstance(body.get("prompt"), str):
            (request,) = CompletionRequest.from_dict(body).to_requests()
            return Prompt(request, [{"role": "user", "content": request.prompt}], body.get("model"))
    except ValueError as error:
        raise BadRequestError(f"the batch line's body is wrong: {error}") from None
    raise BadRequestError("the batch line's body has neither messages nor one prompt. A run takes only those.")


def _structured(row: Mapping[str, Any], name: str) -> Any:
    column = find_column(row, name)
    return None if column is None else _parsed(row[column], name)


def _parsed(cell: Any, name: str) -> Any:
    """A table holds a list or an object as JSON text. Any other text is a column that only shares the name."""
    if not isinstance(cell, str):
        return cell
    if not cell.lstrip().startswith(("[", "{")):
        return None
    try:
        return jsontext.loads(cell.encode())
    except ValueError as error:
        raise BadRequestError(f"{name} is not valid JSON ({error}). Write it with double quotes.") from None


def _without_nulls(fields: Any) -> Any:
    return {key: value for key, value in fields.items() if value is not None} if isinstance(fields, dict) else fields
