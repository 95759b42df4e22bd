"""Together's files."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

from infermux import (
    BadRequestError,
    FileDialect,
    FileInfo,
    FilePage,
    Operation,
    RawReply,
    ServerError,
    Steps,
    UnsupportedError,
    Upload,
)
from infermux_together import paging, storage

_BATCH_INPUT = "batch-api"
_TYPES = ("jsonl", "csv", "parquet")
_MOST_BYTES = 5 * 2**30
"""A larger file needs another protocol, in parts."""


class TogetherFiles(FileDialect):
    def upload(self, file: bytes | Path, filename: str, purpose: str) -> Steps[FileInfo]:
        content, purpose = Upload([file], "application/octet-stream"), _own(purpose)
        if not (size := content.size):
            raise BadRequestError(f"{filename} is empty. Upload a file that has something in it.")
        if size > _MOST_BYTES:
            raise UnsupportedError(f"{filename} is larger than 5 GiB. Split it, or use Together's own tools.")
        fields = {"purpose": purpose, "file_name": filename, "file_type": _type_of(filename, purpose)}
        reply: RawReply = yield storage.announcement(file, fields)
        if reply.status == storage.ALREADY_THERE:
            return _reusable((yield from self.get(reply.json()["file_id"])), size, purpose)
        address, id = reply.headers.get("location", ""), reply.headers.get("x-together-file-id")
        if not (id and address.startswith(("https://", "http://"))):
            raise ValueError("it gives no address or no id for the upload")
        yield from storage.put(address, content)
        return _info((yield _about(id, "/preprocess", "POST")))

    def page(self, after: str | None, limit: int | None, purpose: str | None, order: str | None) -> Steps[FilePage]:
        listed = yield Operation(endpoint="files", path="files")
        files = paging.following(map(_info, listed["data"] or ()), after, newest_first=order != "asc")
        data, cursor = paging.cut([file for file in files if purpose is None or file.purpose == _own(purpose)], limit)
        return FilePage(data=data, has_more=cursor is not None, cursor=cursor)

    def get(self, id: str) -> Steps[FileInfo]:
        return _info((yield _about(id)))

    def delete(self, id: str) -> Steps[None]:
        reply = yield _about(id, method="DELETE")
        if reply and reply.get("deleted") is False:
            raise ServerError(f"Together did not delete the file {id}. Try again once no job is using it.")

    def content(self, id: str) -> Operation:
        return _about(id, "/content")


def _about(id: str, action: str = "", method: str = "GET") -> Operation:
    return Operation(endpoint="files", path=f"files/{quote(id, safe='')}{action}", method=method)


def _own(purpose: str) -> str:
    return _BATCH_INPUT if purpose == "batch" else purpose


def _type_of(filename: str, purpose: str) -> str:
    kind = "jsonl" if purpose == _BATCH_INPUT else Path(filename).suffix[1:].lower()
    if kind not in _TYPES:
        raise BadRequestError(f"the type of {filename} is unknown. Give a filename ending in .{', .'.join(_TYPES)}.")
    return kind


def _reusable(file: FileInfo, size: int, purpose: str) -> FileInfo:
    """Together knows a file by the checksum that was announced, which says nothing of what then arrived."""
    if file.bytes not in (size, None):
        problem = f"with {file.bytes:,} of its {size:,} bytes, from an upload that has not finished"
    elif file.purpose not in (purpose, None):
        problem = f"for the purpose {file.purpose}, and not {purpose}"
    else:
        return file
    raise BadRequestError(f"Together already has this content as {file.id}, {problem}. Delete that, and upload again.")


def _info(file: Any) -> FileInfo:
    rest = dict(file)
    if not isinstance(id := rest.pop("id", None), str):
        raise ValueError("a file has no id")
    return FileInfo(
        id=id,
        filename=rest.pop("filename", None),
        bytes=rest.pop("bytes", None),
        purpose=rest.pop("purpose", None),
        status=rest.pop("processing_status", None),
        created_at=rest.pop("created_at", None),
        extra=rest,
    )
