"""Compressed bodies, unpacked a piece at a time so that size limits act before memory is spent."""

import zlib

from infermux.errors import ProtocolError
from infermux.transport import failures
from infermux.transport.base import READ_SIZE, Reply

ACCEPTED = "gzip, deflate"


def inflated(reply: Reply) -> Reply:
    encoding = reply.headers.get("content-encoding")
    if encoding is None or encoding.strip().lower() not in ("gzip", "x-gzip", "deflate"):
        return reply
    return _Inflated(reply, is_gzip="gzip" in encoding.lower())


class _Inflated(Reply):
    def __init__(self, packed: Reply, *, is_gzip: bool) -> None:
        self._packed = packed
        self._is_gzip = is_gzip
        self._inflater: zlib._Decompress | None = None
        self._input = b""
        self.status = packed.status
        self.headers = packed.headers

    async def read(self, until: float) -> bytes:
        while True:
            if data := self._inflate():
                return data
            more = await self._packed.read(until)
            if not more:
                if self._inflater is not None or self._input:
                    raise failures.cut_off()
                return b""
            self._input += more

    def _inflate(self) -> bytes:
        # A gzip body may be several members, one after another.
        while self._inflater is not None or len(self._input) >= 2:
            inflater = self._inflater = self._inflater or zlib.decompressobj(self._window_bits())
            try:
                data = inflater.decompress(self._input, READ_SIZE)
            except zlib.error:
                raise ProtocolError("the reply's compression is damaged. Check any proxy on the way.") from None
            self._input = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            if inflater.eof:
                self._inflater = None
            if data or not inflater.eof:
                return data
        return b""

    def _window_bits(self) -> int:
        if self._is_gzip:
            return 16 + zlib.MAX_WBITS
        # "deflate" is meant to have zlib's header, but some servers leave it out.
        has_header = self._input[0] & 0x0F == 8 and int.from_bytes(self._input[:2]) % 31 == 0
        return zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS

    def close(self) -> None:
        self._packed.close()
