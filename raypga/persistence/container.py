"""The container of checkpoints and saved results.

A file is one line with its type and format version, one with the SHA-256 of the rest, one of JSON,
and then the bytes of each array that the JSON refers to.
"""

from __future__ import annotations

import hashlib
from typing import Any

from raypga.errors import UsageError
from raypga.trees import read_tree, write_tree

MAX_HEADER_BYTES = 200


def serialize_tree(tree: Any, file_type: str, version: int) -> list[Any]:
    """Return the file's content as buffers. The first one is the header."""
    body = write_tree(tree)
    digest = hashlib.sha256()
    for part in body:
        digest.update(part)
    return [f"raypga {file_type} {version}\n{digest.hexdigest()}\n".encode(), *body]


def get_header(content: bytes) -> bytes:
    """Return the first two lines, which identify the content by its checksum."""
    return b"".join(content[:MAX_HEADER_BYTES].splitlines(keepends=True)[:2])


def deserialize_tree(content: bytes, file_type: str, max_version: int, name: str) -> tuple[int, Any]:
    """Return the format version and the tree. `name` identifies the file in error messages."""
    header = get_header(content)
    title_line, _, digest = header.partition(b"\n")
    title, body = title_line.split(), content[len(header) :]
    if title[:2] != [b"raypga", file_type.encode()] or len(title) != 3 or not title[2].isdigit():
        raise UsageError(f"{name} is not a raypga {file_type}, or its first line is damaged.")
    if not 1 <= int(title[2]) <= max_version:
        raise UsageError(f"{name} has format {int(title[2])}; this raypga reads up to {max_version}. Upgrade it.")
    if hashlib.sha256(body).hexdigest().encode() + b"\n" != digest:
        raise UsageError(f"{name} is damaged: it is truncated or altered, and fails its checksum.")
    try:
        return int(title[2]), read_tree(body)
    except (ValueError, TypeError, RecursionError) as error:
        raise UsageError(f"{name} is damaged: {error}.") from None
