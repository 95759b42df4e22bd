"""Which media each API takes, and in which messages."""

from collections.abc import Iterable, Mapping
from typing import Any

from infermux import ChatMessage, Media
from infermux_openai.options import Api

_CAPABILITIES = {
    **dict.fromkeys(("image_url", "input_image"), "images"),
    **dict.fromkeys(("input_audio", "audio_url"), "audios"),
    **dict.fromkeys(("file", "input_file"), "documents"),
    "video_url": "videos",
}
_IMAGES = ("image/png", "image/jpeg", "image/webp", "image/gif")
_CHAT_AUDIO = ("audio/wav", "audio/mpeg")
_AUDIO = (*_CHAT_AUDIO, "audio/mp4", "audio/webm", "audio/ogg")
_MOST_IMAGES = 1500
_MOST_DOCUMENT_BYTES = 50 * 2**20


def used(messages: Iterable[ChatMessage]) -> set[str | None]:
    """The capabilities that the messages' parts need."""
    kinds = set()
    for message in messages:
        if isinstance(message.content, list):
            kinds |= {_CAPABILITIES.get(str(part.get("type"))) for part in message.content}
    return kinds


def refusals(messages: Iterable[ChatMessage], api: Api) -> dict[str, str]:
    problems: dict[str, str] = {}
    images = document_bytes = 0
    for position, message in enumerate(messages):
        for part in message.content if isinstance(message.content, list) else ():
            name = _CAPABILITIES.get(str(part.get("type")))
            if name is None:
                continue
            media = Media.from_part(part)
            if reason := _misplaced(part, message.role, api) or (media and _unreadable(media, api)):
                problems.setdefault(name, f"in messages[{position}], {reason}")
            images += name == "images"
            document_bytes += len(media.data or "") * 3 // 4 if media and name == "documents" else 0
    if images > _MOST_IMAGES:
        problems["images"] = f"OpenAI takes at most {_MOST_IMAGES:,} in a request"
    if document_bytes > _MOST_DOCUMENT_BYTES:
        problems["documents"] = "OpenAI takes at most 50 MB of them in a request"
    return problems


def _misplaced(part: Mapping[str, Any], role: str, api: Api) -> str | None:
    if role == "assistant":
        return "OpenAI takes no media in an assistant's message"
    if api == "chat" and role != "user":
        return "Chat Completions takes media only in a user's message"
    if api == "chat" and part["type"] not in part:
        return f"this {part['type']} part is written for the Responses API"
    return None


def _unreadable(media: Media, api: Api) -> str | None:
    if media.kind == "video":
        return "OpenAI takes no video in a request. Send its frames as images"
    if media.url is not None:
        # The type that a URL suggests is only a guess, so OpenAI judges that.
        if media.kind == "audio":
            return "OpenAI fetches no audio from a URL. Give the file"
        if not media.url.lower().startswith(("http://", "https://")):
            return "OpenAI fetches only http and https URLs. Give the file"
        return "Chat Completions fetches no document" if (media.kind, api) == ("document", "chat") else None
    if media.kind == "document":
        is_taken = api == "responses" or media.media_type == "application/pdf"
        return None if is_taken else "Chat Completions takes no document but a PDF"
    taken = _IMAGES if media.kind == "image" else _CHAT_AUDIO if api == "chat" else _AUDIO
    if media.media_type in taken or media.media_type == "image/jpg":
        return None
    return f"the {media.kind} is {media.media_type}. Convert it to one of {', '.join(taken)}"
