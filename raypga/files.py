"""Read, atomically replace and lock a file at a local path or an fsspec URL. I/O failures raise OSError."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from raypga.errors import UsageError

# Protocols on which a single write is atomic.
_OBJECT_STORES = frozenset({"s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "oss", "oci", "memory"})


class LockedError(OSError):
    """Another live process or thread holds the lock on the path."""


def get_local_path(path: Any) -> Path | None:
    """Return the absolute path with symbolic links resolved, or None for a remote URL."""
    name = _expand_path(path)
    return None if "://" in name else Path(os.path.realpath(name))


def format_path(path: Any) -> str:
    """Return the path for a message, without the password that a URL may contain."""
    return re.sub(r"(://[^/:@]*):[^/]*@", r"\1:***@", os.fspath(path))


def read_bytes(path: Any, max_count: int | None = None) -> bytes:
    """Return the file's first `max_count` bytes, or all. FileNotFoundError is raised only for an absent file."""
    if get_local_path(path):
        with open(_expand_path(path), "rb") as file:
            return file.read(max_count)
    with _open_file_system(path) as (file_system, name):
        if _is_object_store(path):
            file_system.invalidate_cache(name)
            return _download_bytes(file_system, name, max_count)
        try:
            return _download_bytes(file_system, name)[:max_count]
        except FileNotFoundError:
            return _download_bytes(file_system, f"{name}.previous")[:max_count]  # See _replace.


def write_atomically(path: Any, parts: Sequence[Any], *, is_locked: bool = False) -> None:
    """Replace the file with the concatenated `parts`, keeping its mode. A crash leaves the old or the new content.

    The holder of the path's lock uses a fixed temporary name, so that killed runs do not accumulate files.
    """
    suffix = ".draft" if is_locked else f".{secrets.token_hex(4)}.draft"
    if target := get_local_path(path):
        _write_local(target, Path(f"{target}{suffix}"), parts)
        return
    import fsspec

    with _open_file_system(path) as (file_system, name):
        # fsspec's generic mv is a copy and a delete of a glob pattern, so it adds no atomicity.
        if _is_object_store(path) or type(file_system).mv is fsspec.AbstractFileSystem.mv:
            file_system.pipe_file(name, b"".join(parts))
            return
        try:
            file_system.pipe_file(name + suffix, b"".join(parts))
            _replace_file(file_system, name + suffix, name)
        except Exception:
            with contextlib.suppress(Exception):
                file_system.rm_file(name + suffix)
            raise


def remove_files(paths: Sequence[Any]) -> None:
    """Delete files that are all local, or all on one file system."""
    if get_local_path(paths[0]):
        for path in paths:
            os.remove(_expand_path(path))
        return
    with _open_file_system(paths[0]) as (file_system, _):
        for path in paths:  # `rm` would expand a name as a glob pattern.
            file_system.rm_file(file_system._strip_protocol(os.fspath(path)))


def check_writable(path: Any) -> None:
    """Raise OSError unless a temporary file can be created beside the path."""
    if target := get_local_path(path):
        tempfile.TemporaryFile(dir=target.parent).close()
        return
    with _open_file_system(path) as (file_system, name):
        temporary_name = f"{name}.{secrets.token_hex(4)}.draft"
        file_system.pipe_file(temporary_name, b"")
        file_system.rm_file(temporary_name)


@contextlib.contextmanager
def lock_path(path: Any) -> Iterator[None]:
    """Hold an exclusive lock that the operating system releases if the process is killed, or raise LockedError.

    The lock on a URL covers this machine only. A remote lock would outlive a killed process.
    """
    import filelock

    if target := get_local_path(path):
        target.parent.stat()  # filelock would create a missing directory.
        lock_file = Path(f"{target}.lock")
    else:
        url = os.fspath(path)
        owner = os.getpid() if url.startswith("memory://") else os.path.expanduser("~")
        digest = hashlib.sha256(repr((owner, url)).encode()).hexdigest()[:32]
        lock_file = Path(tempfile.gettempdir(), f"raypga-{digest}.lock")
    try:
        lock = filelock.FileLock(lock_file, thread_local=False).acquire(blocking=False)
    except filelock.Timeout:
        raise LockedError(errno.EAGAIN, "it is locked", format_path(path)) from None
    owner_pid = os.getpid()
    with lock:
        try:
            yield
        finally:
            # Unlinking before the release is safe: filelock rejects a lock on an unlinked inode.
            if os.getpid() == owner_pid:
                with contextlib.suppress(OSError):
                    lock_file.unlink()


def _write_local(target: Path, temporary_path: Path, parts: Sequence[Any]) -> None:
    is_replacement = target.exists()
    if is_replacement and not target.is_file():  # A rename would replace a device or a pipe with a regular file.
        target.write_bytes(b"".join(parts))
        return
    try:
        temporary_path.unlink(missing_ok=True)
        temporary_path.touch(0o600 if is_replacement else 0o666, exist_ok=False)
        with temporary_path.open("wb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        if is_replacement:
            with contextlib.suppress(OSError):  # Some file systems have no modes.
                shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def _expand_path(path: Any) -> str:
    return os.path.expanduser(re.sub(r"^(file|local)://", "", os.fspath(path)))


def _is_object_store(url: Any) -> bool:
    return os.fspath(url).partition("://")[0] in _OBJECT_STORES


@contextlib.contextmanager
def _open_file_system(url: Any) -> Iterator[tuple[Any, str]]:
    """Yield the file system and the name in it. Each client library has its own exceptions; all become OSError."""
    import fsspec

    try:
        # A cached FTP or SFTP session expires while it is idle between two writes.
        yield fsspec.url_to_fs(os.fspath(url), skip_instance_cache=not _is_object_store(url))
    except FileNotFoundError as error:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), format_path(url)) from error
    except OSError:
        raise
    except ImportError as error:
        raise UsageError(f"{format_path(url)} needs another package: {error}.") from None
    except Exception as error:
        raise OSError(errno.EIO, f"{type(error).__name__}: {error}", format_path(url)) from error


def _download_bytes(file_system: Any, name: str, max_count: int | None = None) -> bytes:
    import ftplib

    try:
        return bytes(file_system.cat_file(name, start=0, end=max_count) if max_count else file_system.cat_file(name))
    except FileNotFoundError as error:
        # fsspec raises FileNotFoundError for every FTP error reply. Only 550 can mean absent, and it also means denied.
        reply = error.__cause__
        if isinstance(reply, ftplib.Error) and (not str(reply).startswith("550") or file_system.exists(name)):
            raise reply from None
        raise


def _replace_file(file_system: Any, source: str, target: str) -> None:
    """Where a rename does not overwrite, as on SMB, keep the old content in `.previous` until the new one is there."""
    try:
        file_system.mv(source, target)
    except Exception:
        backup = f"{target}.previous"
        if not (file_system.exists(source) and file_system.isfile(target)):
            raise
        if file_system.exists(backup):
            file_system.rm_file(backup)
        file_system.mv(target, backup)
        file_system.mv(source, target)
        file_system.rm_file(backup)
