"""The file of a checkpoint: exclusive access, and when and how it is written."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Iterator
from time import perf_counter
from typing import Any

from raypga import files
from raypga.errors import CheckpointError, UsageError
from raypga.persistence import container
from raypga.persistence.migrations import migrate_tree
from raypga.persistence.schemas import FORMAT_VERSION

log = logging.getLogger("raypga")

_MAX_TIME_FRACTION = 0.02
_MIN_INTERVAL_SECONDS = 1.0


class CheckpointFile:
    def __init__(self, path: Any) -> None:
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"checkpoint={path!r} must be a path or a URL.")
        self.name = files.format_path(path)
        local_path = files.get_local_path(path)  # Resolved once, since the fitness may change the directory.
        self.path, self._is_remote = local_path or path, local_path is None
        self._due_time = 0.0
        self._own_headers: set[bytes] = set()  # Of the content last read or written, and of failed writes since.

    @contextlib.contextmanager
    def hold_lock(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(files.lock_path(self.path))
            except files.LockedError:
                raise CheckpointError(
                    f"checkpoint={self.name!r} is in use by another run. Wait until it ends, or use another path."
                ) from None
            except OSError as error:
                raise CheckpointError(self._describe_failure("write", error)) from None
            yield

    def read_tree(self) -> Any:
        """Return the stored tree in the current format, or None if there is no file."""
        try:
            content = files.read_bytes(self.path)
        except FileNotFoundError:
            return None
        except (OSError, UsageError) as error:
            raise CheckpointError(self._describe_failure("read", error)) from None
        try:
            version, tree = container.deserialize_tree(content, "checkpoint", FORMAT_VERSION, self.name)
        except UsageError as error:
            raise CheckpointError(f"{error} It was left as it is; use another path.") from None
        self._own_headers = {container.get_header(content)}
        return migrate_tree(tree, "checkpoint", version)

    def is_due(self) -> bool:
        return perf_counter() >= self._due_time

    def write_tree(self, tree: Any, start_time: float) -> None:
        """`start_time` is when the caller began to collect the tree, which counts toward the cost of the write."""
        parts = container.serialize_tree(tree, "checkpoint", FORMAT_VERSION)
        try:
            if self._is_remote:
                self._write_remote(parts)
            else:
                files.write_atomically(self.path, parts, is_locked=True)
        except OSError as error:
            raise CheckpointError(self._describe_failure("write", error)) from None
        finally:
            now = perf_counter()
            self._due_time = now + max(_MIN_INTERVAL_SECONDS, (now - start_time) / _MAX_TIME_FRACTION)

    def _write_remote(self, parts: list[Any]) -> None:
        try:
            self._write_if_unchanged(parts)
        except OSError as error:
            log.warning("%s Retrying.", self._describe_failure("write", error))
            self._write_if_unchanged(parts)

    def _write_if_unchanged(self, parts: list[Any]) -> None:
        """The lock does not reach other machines, so never replace content that another run has written."""
        with contextlib.suppress(FileNotFoundError):
            header = container.get_header(files.read_bytes(self.path, container.MAX_HEADER_BYTES))
            if header not in self._own_headers and header.count(b"\n") == 2:
                raise CheckpointError(f"checkpoint={self.name!r} was written by another run and is not overwritten.")
        self._own_headers.add(parts[0])  # A write can take effect and still report a failure.
        files.write_atomically(self.path, parts, is_locked=True)
        self._own_headers = {parts[0]}

    def _describe_failure(self, action: str, error: Exception) -> str:
        reason = str(getattr(error, "strerror", None) or error).removesuffix(".")
        return f"Cannot {action} checkpoint={self.name!r}: {reason}."
