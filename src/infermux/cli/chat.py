"""`infermux chat`."""

import contextlib
import os
import stat
import sys
from typing import Any

import click

from infermux.cli.app import report
from infermux.cli.flags import json_option, with_config, with_engine
from infermux.cli.terminal import note, write, write_json
from infermux.engine.base import InferEngine
from infermux.errors import ConfigError, InferError, UnsupportedError
from infermux.protocol import ChatCompletionResponse, ChatMessage, InferRequest
from infermux.textfile import decode

_MOST_INPUT = 64 * 2**20


@click.command()
@click.argument("words", metavar="[PROMPT]", nargs=-1)
@click.option("-s", "--system", help="A system prompt.")
@click.option("-i", "--interactive", is_flag=True, help="Hold a conversation, a line for each turn.")
@click.option("--raw", is_flag=True, help="Continue the text, with no chat template.")
@json_option
@with_config
@with_engine
def chat(
    engine: InferEngine,
    config: dict[str, Any],
    words: tuple[str, ...],
    system: str | None,
    interactive: bool,
    raw: bool,
    as_json: bool,
) -> None:
    """Stream the answer to a prompt, or hold a conversation.

    Piped input goes ahead of the prompt. With neither, on a terminal, the conversation goes on until Ctrl-D.
    Reasoning goes to stderr.
    """
    interactive = interactive or (not words and sys.stdin.isatty())
    if raw and (system or interactive):
        raise click.UsageError("--raw takes one text, with no system prompt and no conversation.")
    history = [ChatMessage(role="system", content=system)] if system else []
    prompt = " ".join(words)
    if interactive:
        _converse(engine, config, history, prompt, as_json)
        return
    piped = _piped()
    prompt = piped if raw and not prompt else "\n\n".join(filter(None, [piped.rstrip("\n"), prompt]))
    if not prompt.strip():
        raise click.UsageError("there is no prompt. Give one as an argument, or pipe it in.")
    messages = [*history, ChatMessage(role="user", content=prompt)]
    _answer(engine, InferRequest(prompt=prompt) if raw else InferRequest(messages), config, as_json)


def _piped() -> str:
    try:
        mode = os.fstat(sys.stdin.fileno()).st_mode
    except (OSError, AttributeError):
        return ""
    if not (stat.S_ISFIFO(mode) or stat.S_ISREG(mode) or stat.S_ISSOCK(mode)):
        return ""
    data = sys.stdin.buffer.read(_MOST_INPUT + 1)
    if len(data) > _MOST_INPUT:
        raise ConfigError(f"the input is longer than {_MOST_INPUT:,} bytes, which no model takes. Send a part of it.")
    return decode(data, "the input")


def _converse(
    engine: InferEngine, config: dict[str, Any], history: list[ChatMessage], line: str, as_json: bool
) -> None:
    on_terminal = sys.stdin.isatty() and sys.stdout.isatty()
    if on_terminal:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401 - gives input() its editing keys
        note("Ctrl-C stops an answer, and Ctrl-D ends the conversation.")
    while True:
        try:
            line = line or input("> " if on_terminal else "").strip("\ufeff\r")
        except EOFError:
            write("\n" if on_terminal else "", sys.stderr)
            return
        turn, line = ChatMessage(role="user", content=line), ""
        if not turn.text.strip():
            continue
        try:
            history += [turn, _answer(engine, InferRequest([*history, turn]), config, as_json).message]
        except (InferError, KeyboardInterrupt) as error:
            if not sys.stdin.isatty() or isinstance(error, ConfigError | UnsupportedError):
                raise
            if isinstance(error, InferError):
                report(error)
            note("That turn is left out of the conversation.")


def _answer(
    engine: InferEngine, request: InferRequest, config: dict[str, Any], as_json: bool
) -> ChatCompletionResponse:
    if as_json:
        response = engine.infer(request, config)
        write_json(response.to_dict())
        return response
    thinking, last = False, "\n"
    try:
        with engine.stream(request, config) as stream:
            for chunk in stream:
                if chunk.reasoning:
                    write(chunk.reasoning, sys.stderr)
                    thinking = True
                if chunk.text:
                    write("\n" if thinking else "", sys.stderr)
                    write(chunk.text)
                    thinking, last = False, chunk.text
    finally:
        write("\n" if thinking else "", sys.stderr)
        write("" if last.endswith("\n") else "\n")
    for remark in _remarks(stream.response):
        note(remark)
    return stream.response


def _remarks(response: ChatCompletionResponse) -> list[str]:
    """What the text alone does not show."""
    remarks = {
        "The answer was cut at the token limit. Raise --max-tokens.": response.finish_reason == "length",
        "The provider's content filter ended the answer.": response.finish_reason == "content_filter",
        f"The model refused: {response.message.refusal}": response.message.refusal,
        f"Left out as unsupported: {', '.join(response.dropped)}.": response.dropped,
        "The reply has tool calls or more choices; --json shows them.": response.tool_calls or response.choices[1:],
    }
    return [remark for remark, applies in remarks.items() if applies]
