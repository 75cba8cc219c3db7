"""A digest of a value's data that is the same in every process."""

from __future__ import annotations

import collections
import datetime
import enum
import functools
import hashlib
import numbers
import pathlib
import sys
import types
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

_MAX_DEPTH = 20
_SCALAR_TYPES = (str, bytes, bytearray, numbers.Number, range, pathlib.PurePath, datetime.date, datetime.timedelta)


def compute_fingerprint(value: Any) -> str:
    """Digest scalars, arrays, containers, and the public attributes of user-defined objects.

    Any other object, such as a generator, a lock or a connection, contributes only its type's name.
    Memory addresses and hash order never contribute.
    """
    return _compute_digest(value, (), {}).hex()[:32]


def _compute_digest(value: Any, ancestor_ids: tuple[int, ...], cache: dict[int, tuple[Any, bytes]]) -> bytes:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, enum.Enum):
        value = value.name
    if value is None or isinstance(value, _SCALAR_TYPES):
        return hashlib.sha256((hex(value) if isinstance(value, int) else repr(value)).encode()).digest()
    if id(value) in cache:
        return cache[id(value)][1]
    if id(value) in ancestor_ids or len(ancestor_ids) > _MAX_DEPTH:
        return b""
    digest = hashlib.sha256(type(value).__name__.encode())
    if isinstance(value, np.ndarray) and not isinstance(value, np.memmap) and value.dtype.kind in "biufcSUmM":
        digest.update(f"{value.dtype.str}{value.shape}".encode())
        digest.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
    else:
        members = [_compute_digest(member, (*ancestor_ids, id(value)), cache) for member in _list_members(value)]
        digest.update(b"".join(sorted(members) if isinstance(value, dict | set | frozenset) else members))
    cache[id(value)] = value, digest.digest()  # The reference keeps the id from being reused.
    return digest.digest()


def _list_members(value: Any) -> list[Any]:
    package = type(value).__module__.partition(".")[0]
    if isinstance(value, np.memmap):  # It may be larger than memory.
        return [value.shape]
    if isinstance(value, np.ndarray):
        return [value[name] for name in value.dtype.names] if value.dtype.names else [value.tolist()]
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, list | tuple | set | frozenset | collections.deque):
        return list(value)
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType | types.ModuleType | np.ufunc):
        return [value.__name__]
    if package == "pandas" and hasattr(value, "to_numpy"):
        return [value.to_numpy(), list(getattr(value, "columns", ()))]
    if package == "scipy" and hasattr(value, "tocoo"):
        matrix = value.tocoo()
        return [matrix.shape, matrix.row, matrix.col, matrix.data]
    if is_dataclass(value):
        return [getattr(value, field.name, None) for field in fields(value) if field.compare]
    if isinstance(value, types.SimpleNamespace) or is_user_module(type(value).__module__):
        return [{name: item for name, item in getattr(value, "__dict__", {}).items() if not name.startswith("_")}]
    return []


def is_user_module(module_name: str) -> bool:
    if module_name.partition(".")[0] in sys.stdlib_module_names:
        return False
    module_path = pathlib.PurePath(getattr(sys.modules.get(module_name), "__file__", None) or "")
    return {"site-packages", "dist-packages"}.isdisjoint(module_path.parts)
