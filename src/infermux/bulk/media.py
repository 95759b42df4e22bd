"""Images that rows name. A file is read only from under the folder that the user gave."""

import base64
import binascii
import os
from pathlib import Path
from typing import Any

from infermux.errors import BadRequestError, ConfigError

MOST_IMAGE_BYTES = 32 * 2**20
_SIGNATURES = {b"\x89PNG\r\n\x1a\n": "png", b"\xff\xd8\xff": "jpeg", b"GIF87a": "gif", b"GIF89a": "gif"}


class Images:
    def __init__(self, root: str | os.PathLike[str] | None) -> None:
        self._root = None if root is None else Path(root).resolve()
        if self._root is not None and not self._root.is_dir():
            raise ConfigError(f"the media root {root} is not a folder. Check its path.")

    def part(self, image: Any) -> dict[str, Any]:
        """From a URL, which the provider fetches; a file's name; a file's bytes; or a data set's {"bytes", "path"}."""
        if isinstance(image, dict):
            image = image.get("bytes") or image.get("path") or image.get("url")
        if isinstance(image, str) and image.strip().startswith(("http://", "https://", "data:image/")):
            return _url_part(image.strip())
        if isinstance(image, str):
            return _data_part(self._read(image.strip()), repr(image))
        if isinstance(image, bytes):
            return _data_part(image, "the image")
        raise BadRequestError(f"an image must be a file's name, a URL or bytes, not {type(image).__name__}.")

    def encoded_part(self, encoded: Any) -> dict[str, Any]:
        try:
            return self.part(encoded if isinstance(encoded, bytes) else base64.b64decode(encoded))
        except (binascii.Error, TypeError, ValueError):
            raise BadRequestError("an image_binary part needs base64 text under 'binary'.") from None

    def _read(self, name: str) -> bytes:
        if self._root is None:
            raise BadRequestError(f"the row names the file {name!r}. Give --media-root to allow files under a folder.")
        try:
            # Lists made on Windows have backslashes.
            path = (self._root / name.replace("\\", "/")).resolve()
            if not path.is_relative_to(self._root):
                raise BadRequestError(f"{name!r} is outside the media root. Move it there, or give another root.")
            if not path.is_file():
                raise BadRequestError(f"there is no file {name!r} under the media root. Check its name.")
            with path.open("rb") as file:
                return file.read(MOST_IMAGE_BYTES + 1)
        except (OSError, ValueError, RuntimeError) as error:
            raise BadRequestError(f"cannot read {name!r}: {getattr(error, 'strerror', error)}.") from None


def _data_part(data: bytes, what: str) -> dict[str, Any]:
    if len(data) > MOST_IMAGE_BYTES:
        raise BadRequestError(f"{what} is larger than {MOST_IMAGE_BYTES:,} bytes. Scale it down.")
    kind = "webp" if data[:4] + data[8:12] == b"RIFFWEBP" else None
    kind = next((name for start, name in _SIGNATURES.items() if data.startswith(start)), kind)
    if kind is None:
        raise BadRequestError(f"{what} is not a PNG, JPEG, GIF or WebP image. Convert it.")
    return _url_part(f"data:image/{kind};base64,{base64.b64encode(data).decode()}")


def _url_part(url: str) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": url}}
