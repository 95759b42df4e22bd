"""Tokens as text that is safe to show: whole characters, and no part of a stop string."""

from collections.abc import Callable, Sequence

_BROKEN = "\ufffd"


class TextStream:
    def __init__(self, decode: Callable[[list[int]], str], stops: Sequence[str]) -> None:
        self._decode = decode
        self._stops = stops
        self._tokens: list[int] = []
        """Those that end in the middle of a character."""
        self._held = ""
        """Text that may turn out to be the start of a stop string."""
        self.stopped = False
        self.shown = 0
        """How many characters have been given out."""

    @property
    def position(self) -> int:
        """The character that the next token starts in."""
        return self.shown + len(self._held) + len(self._unfinished())

    def add(self, token: int) -> str:
        self._tokens.append(token)
        text = self._decode(self._tokens)
        if text.endswith(_BROKEN):
            # The whole characters before the broken one may already complete a stop string.
            return self.end() if self._stop_in(self._held + text.rstrip(_BROKEN)) is not None else ""
        self._tokens = []
        return self._release(self._held + text, last=False)

    def end(self) -> str:
        """What was held back, without a character that the model did not finish."""
        text, self._tokens = self._held + self._unfinished(), []
        return self._release(text, last=True)

    def _unfinished(self) -> str:
        return self._decode(self._tokens).rstrip(_BROKEN) if self._tokens else ""

    def _release(self, text: str, *, last: bool) -> str:
        cut = self._stop_in(text)
        if cut is not None:
            self.stopped, text = True, text[:cut]
        safe = len(text) if last or self.stopped else self._possible_stop_in(text)
        self._held = text[safe:]
        self.shown += safe
        return text[:safe]

    def _stop_in(self, text: str) -> int | None:
        return min((at for stop in self._stops if (at := text.find(stop)) >= 0), default=None)

    def _possible_stop_in(self, text: str) -> int:
        starts = (at for at in range(len(text)) if any(stop.startswith(text[at:]) for stop in self._stops))
        return next(starts, len(text))
