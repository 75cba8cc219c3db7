"""The journal beside a checkpoint: an append-only file of records.

It is one line with its type, format version and id, then frames. A frame is the length and the CRC-32 of a serialized
tree, then that tree. A remote file cannot be extended, so there each write is a segment, named by its byte offset.
"""

from __future__ import annotations

import contextlib
import io
import logging
import os
import shutil
import struct
import zlib
from collections.abc import Iterator
from time import perf_counter
from typing import Any

from raypga import files
from raypga.errors import CheckpointError
from raypga.persistence.schemas import FORMAT_VERSION, JOURNAL_RECORD
from raypga.persistence.value_types import decode_tree
from raypga.trees import read_tree, write_tree

log = logging.getLogger("raypga")

SUFFIX = ".journal"
_TITLE = b"raypga journal "
_FRAME_HEADER = struct.Struct("<QI")
_WORK_PER_SYNC = 30  # Records are synchronized once their evaluations took this many times as long as that does.
_MIN_MERGED_SEGMENTS = 64
_SEGMENT_FRACTION = 0.25  # Segments are merged into the file once they hold this fraction of its length.


class Journal:
    """Only the holder of the checkpoint's lock may write. `journal_id` ties the file to one checkpoint."""

    def __init__(self, checkpoint_path: Any, journal_id: str) -> None:
        self._checkpoint_path, self._path = checkpoint_path, f"{os.fspath(checkpoint_path)}{SUFFIX}"
        self._is_remote = files.get_local_path(self._path) is None
        self._id, self._header = journal_id, _TITLE + f"{FORMAT_VERSION} {journal_id}\n".encode()
        self._length = 0  # Of the valid content, with the segments. 0 until the file exists.
        self._remote_parts: list[bytes] = []
        self._segment_offsets: list[int] = []
        self._file: io.FileIO | None = None
        self._unwritten = bytearray()
        self._unsynced_seconds = self._sync_seconds = 0.0
        self._has_failed = False

    def read_records(self) -> Iterator[Any]:
        """Yield every intact record. The next write replaces a torn last one, or the journal of another run."""
        try:
            content = self._read_content()
        except OSError as error:
            raise CheckpointError(f"Cannot read {files.format_path(self._path)}: {error.strerror or error}.") from None
        position = self._length = len(self._header) if content else 0
        while (start := position + _FRAME_HEADER.size) <= len(content):
            length, checksum = _FRAME_HEADER.unpack_from(content, position)
            body, position = content[start : start + length], start + length
            if length and len(body) == length and zlib.crc32(body) == checksum:
                self._length = position
                yield decode_tree(JOURNAL_RECORD, read_tree(body), {})
            elif length and position < len(content):
                log.warning("%s has a damaged record at byte %d.", files.format_path(self._path), start)
        self._remote_parts = [content[: self._length]] if self._is_remote else []

    def _read_content(self) -> bytes:
        try:
            parts = [files.read_bytes(self._path)]
        except FileNotFoundError:
            return b""
        if not _TITLE.startswith(parts[0][: len(_TITLE)]):
            name = files.format_path(self._path)
            raise CheckpointError(f"{name} is not a raypga journal. It was left as it is; use another checkpoint path.")
        if not parts[0].startswith(self._header):
            return b""
        offset = len(parts[0])
        with contextlib.suppress(FileNotFoundError):
            while self._is_remote and parts[-1]:
                parts.append(files.read_bytes(self._get_segment_path(offset)))
                self._segment_offsets.append(offset)
                offset += len(parts[-1])
        return b"".join(parts)

    def append_record(self, record: Any, work_seconds: float) -> None:
        """`work_seconds` is the time that its loss would cost. A local record survives the process in any case."""
        body = b"".join(write_tree(JOURNAL_RECORD.encode(record)))
        self._unwritten += _FRAME_HEADER.pack(len(body), zlib.crc32(body)) + body
        self._unsynced_seconds += work_seconds
        self.flush_records(should_sync=self._unsynced_seconds >= _WORK_PER_SYNC * self._sync_seconds)

    def flush_records(self, should_sync: bool = True) -> None:
        """A failure is logged once, and the next call writes the same records again."""
        try:
            if self._unwritten and not self._is_remote:
                self._write_local()
            if should_sync and (self._unwritten or self._unsynced_seconds):
                start_time = perf_counter()
                self._write_remote() if self._is_remote else os.fsync(self._open_file().fileno())
                self._unsynced_seconds, self._sync_seconds = 0.0, perf_counter() - start_time
        except OSError as error:
            if not self._has_failed:
                name = files.format_path(self._path)
                log.warning("Cannot write %s: %s. The run continues.", name, error.strerror or error)
            self._has_failed = True

    def discard_records(self) -> None:
        """Delete the file, if it is this run's."""
        self._close_file()
        if self._length:
            with contextlib.suppress(OSError):
                files.remove_files([self._path, *map(self._get_segment_path, self._segment_offsets)])
        self._length, self._remote_parts, self._segment_offsets = 0, [], []
        self._unwritten, self._unsynced_seconds = bytearray(), 0.0

    def close(self) -> None:
        self.flush_records()
        if self._segment_offsets:
            with contextlib.suppress(OSError):
                self._merge_segments()
        self._close_file()

    def _close_file(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def _open_file(self) -> io.FileIO:
        if self._file is None:
            self._file = io.FileIO(self._path, "a")
            self._file.truncate(self._length)
            with contextlib.suppress(OSError):  # Some file systems have no modes.
                shutil.copymode(self._checkpoint_path, self._path)
        return self._file

    def _write_local(self) -> None:
        content = memoryview(bytes(self._unwritten) if self._length else self._header + self._unwritten)
        try:
            position = 0
            while position < len(content):
                position += self._open_file().write(content[position:]) or 0
        except OSError:
            self._close_file()  # Opening it again removes the partial frame.
            raise
        self._length, self._unwritten = self._length + len(content), bytearray()

    def _write_remote(self) -> None:
        if not self._unwritten:
            return
        content = bytes(self._unwritten) if self._length else self._header + self._unwritten
        path = self._get_segment_path(self._length) if self._length else self._path
        files.write_atomically(path, [content], is_locked=True)
        self._segment_offsets += [self._length] if self._length else []
        self._remote_parts.append(content)
        self._length, self._unwritten = self._length + len(content), bytearray()
        offsets = self._segment_offsets
        if len(offsets) >= _MIN_MERGED_SEGMENTS and self._length - offsets[0] >= _SEGMENT_FRACTION * offsets[0]:
            self._merge_segments()

    def _merge_segments(self) -> None:
        files.write_atomically(self._path, self._remote_parts, is_locked=True)
        offsets, self._segment_offsets = self._segment_offsets, []
        files.remove_files(list(map(self._get_segment_path, offsets)))

    def _get_segment_path(self, offset: int) -> str:
        return f"{self._path}.{self._id}.{offset}"
