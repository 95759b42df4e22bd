"""Rules that several of these providers share."""

from typing import Any

from infermux import BadRequestError, Call

_MEDIA = {"input_audio": "audios", "audio_url": "audios", "video_url": "videos"}


def narrow_to_named_tool(body: dict[str, Any]) -> None:
    """For a server that takes `tool_choice` only as a word. To name a tool is to offer it alone and require a call."""
    choice = body.get("tool_choice")
    if not isinstance(choice, dict):
        return
    name = _function_name(choice)
    named = [tool for tool in body.get("tools", ()) if name and _function_name(tool) == name]
    if not named:
        raise BadRequestError(
            'tool_choice names none of the tools. Write it as {"type": "function", "function": {"name": ...}}.'
        )
    body.update(tools=named, tool_choice="required")


def _function_name(holder: dict[str, Any]) -> object:
    function = holder.get("function")
    return function.get("name") if isinstance(function, dict) else None


def chat_only(call: Call, *names: str) -> dict[str, str]:
    """Those of these settings that come with a raw prompt."""
    if call.request.prompt is None:
        return {}
    return {name: "it applies to chat, and not to a raw prompt" for name in names if name in call.settings}


def media_parts(call: Call) -> dict[str, str]:
    """For a provider that reads only text: the other kinds of content in the messages."""
    contents = [message.content for message in call.messages if isinstance(message.content, list)]
    kinds = [str(part.get("type")) for content in contents for part in content if part.get("type") != "text"]
    return {_MEDIA.get(kind, "images"): f"a message has a part of type {kind!r}" for kind in kinds}
