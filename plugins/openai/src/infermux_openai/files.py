"""OpenAI's files."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

from infermux import FileDialect, FileInfo, FilePage, Operation, ServerError, Steps, Upload

_LONGEST_PAGE = 10_000
_READ = ("filename", "bytes", "purpose", "status", "created_at", "expires_at")


class OpenAIFiles(FileDialect):
    def upload(self, file: bytes | Path, filename: str, purpose: str) -> Steps[FileInfo]:
        form = Upload.multipart({"purpose": purpose}, file, filename=filename)
        return _info((yield Operation(endpoint="files", path="files", method="POST", upload=form)))

    def page(self, after: str | None, limit: int | None, purpose: str | None, order: str | None) -> Steps[FilePage]:
        query = {"purpose": purpose, "order": order, "limit": limit and min(limit, _LONGEST_PAGE), "after": after}
        listed = yield Operation(endpoint="files", path="files", query=query)
        data, has_more = [_info(file) for file in listed["data"]], bool(listed.get("has_more"))
        return FilePage(data=data, has_more=has_more, cursor=data[-1].id if data and has_more else None)

    def get(self, id: str) -> Steps[FileInfo]:
        return _info((yield _about(id)))

    def delete(self, id: str) -> Steps[None]:
        reply = yield _about(id, method="DELETE")
        if reply and reply.get("deleted") is False:
            raise ServerError(f"OpenAI did not delete the file {id}. Try again later.")

    def content(self, id: str) -> Operation:
        return _about(id, "/content")


def _about(id: str, action: str = "", method: str = "GET") -> Operation:
    return Operation(endpoint="files", path=f"files/{quote(id, safe='')}{action}", method=method)


def _info(file: Any) -> FileInfo:
    rest = dict(file)
    if not isinstance(id := rest.pop("id", None), str):
        raise ValueError("a file has no id")
    read = {name: rest.pop(name, None) for name in _READ}
    return FileInfo(id=id, **read, extra=rest)
