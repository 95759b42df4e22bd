"""HTTP/1.1's chunked coding, undone for all that has arrived at once. `http.client` gives one chunk for each call."""

import re

_SIZE_LINE = re.compile(rb"(?:\r?\n)?[ \t]*([0-9A-Fa-f]{1,16})[ \t]*(?:;[^\n]*)?\r?\n")
"""With the line break that ends the chunk before it."""
_TRAILERS = re.compile(rb"(?:[^\r\n]+\r?\n)*\r?\n")
_LONGEST_LINE = 64 * 1024


class Dechunker:
    __slots__ = ("_in_trailers", "_left", "_rest", "broken", "ended")

    def __init__(self) -> None:
        self.ended = False
        self.broken = False
        """Whether something else stands where a chunk's size belongs. What came before it has been returned."""
        self._in_trailers = False
        self._left = 0
        self._rest = b""

    @property
    def is_whole(self) -> bool:
        """Whether the last chunk has come. Some servers hang up before the blank line that follows it."""
        return self._in_trailers

    def feed(self, data: bytes) -> bytes:
        data, left = self._rest + data, self._left
        pieces, position = [data[:left]], left
        while not self._in_trailers and (line := _SIZE_LINE.match(data, position)):
            start = line.end()
            position = start + int(line[1], 16)
            pieces.append(data[start:position])
            self._in_trailers = position == start
        self._left, self._rest = max(position - len(data), 0), data[position:]
        if self._in_trailers:
            self.ended = _TRAILERS.match(self._rest) is not None
        else:
            self.broken = b"\n" in self._rest[2:]
        self.broken |= len(self._rest) > _LONGEST_LINE and not self.ended
        return b"".join(pieces)
