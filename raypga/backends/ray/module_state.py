"""The in-memory state of a user module: described in the driver, and applied to a worker's import of it.

A worker keeps each imported value that equals the driver's or that cannot be pickled, such as a lock
or a connection, and replaces the others.
"""

from __future__ import annotations

import abc
import contextlib
import dis
import itertools
import logging
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePath
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from raypga.backends.ray.pickling import Fingerprinter
from raypga.backends.ray.user_modules import walk_code

log = logging.getLogger("raypga")

_MAX_DEPTH = 4  # Of the search for picklable members of an unpicklable object.
_TIMESTAMP_TOLERANCE_SECONDS = 0.02  # File timestamps come from a coarser clock than time.time.


class Attribute(NamedTuple):
    object_id: int  # In the driver. Attributes with the same id are one object in the worker too.
    type_name: str
    fingerprint: bytes | None  # None if the value cannot be pickled.
    members: dict[Any, Attribute] | None  # For the module's classes, and for unpicklable containers.


ModuleState = dict[Any, Attribute]


def describe_module(module: ModuleType, fingerprinter: Fingerprinter) -> ModuleState:
    def describe_members(owner: Any, path: tuple[Any, ...]) -> ModuleState:
        state = {}
        for key, value in _get_members(owner).items():
            fingerprint, member_path = fingerprinter.compute_fingerprint(value), (*path, key)
            if isinstance(value, type):
                is_defined_here = (value.__module__, *value.__qualname__.split(".")) == (module.__name__, *member_path)
                # A library's metaclass, such as Enum's or an ORM's, manages the attributes of its classes.
                has_members = is_defined_here and (type(value) in (type, abc.ABCMeta) or is_user_object(value))
            else:
                is_container = isinstance(value, dict | SimpleNamespace) or is_user_object(value)
                has_members = fingerprint is None and is_container and len(member_path) < _MAX_DEPTH
            members = describe_members(value, member_path) if has_members else None
            state[key] = Attribute(id(value), type(value).__qualname__, fingerprint, members)
        return state

    def is_user_object(value: Any) -> bool:
        return type(value).__module__ in fingerprinter.module_names

    return describe_members(module, ())


def walk_state(state: ModuleState) -> Iterator[Attribute]:
    for attribute in state.values():
        yield attribute
        yield from walk_state(attribute.members or {})


def _get_members(owner: Any) -> dict[Any, Any]:
    """Return a dict's items or an object's attributes, without those that the interpreter maintains."""
    if isinstance(owner, dict):
        return {key: value for key, value in list(owner.items()) if type(key) in (str, int)}
    members = {}
    for name, value in list(getattr(owner, "__dict__", {}).items()):
        is_special = name == "_abc_impl" or (name.startswith("__") and name.endswith("__") and not callable(value))
        is_submodule = type(value) is type(owner) is ModuleType and value.__name__ == f"{owner.__name__}.{name}"
        if not (is_special or is_submodule):
            members[name] = value
    return members


class StateUpdate:
    """Compares every module first and assigns afterwards, so that new values can refer to unchanged objects."""

    def __init__(self, fingerprinter: Fingerprinter, objects: dict[int, Any], start_time: float) -> None:
        self._fingerprinter = fingerprinter
        self._objects = objects  # The worker's objects, by their id in the driver.
        self._start_time = start_time  # When this worker began to import user modules.
        self._assignments: list[tuple[Any, Any, Attribute | None]] = []  # None deletes the member.

    def compare_members(self, owner: Any, state: ModuleState, module_code: CodeType) -> None:
        members = _get_members(owner)
        absent_keys = {
            key
            for key, attribute in state.items()
            if attribute.fingerprint is None
            and (key not in members or type(members[key]).__qualname__ != attribute.type_name)
        }
        skipped_keys = absent_keys | _find_coassigned_keys(module_code, absent_keys)
        self._assignments += [(owner, key, None) for key in members.keys() - state.keys() - skipped_keys]
        for key, attribute in state.items():
            if key in skipped_keys:
                continue
            fingerprint = self._fingerprinter.compute_fingerprint(members[key]) if key in members else None
            if attribute.fingerprint not in (None, fingerprint):
                self._assignments.append((owner, key, attribute))
                continue
            if self._objects.setdefault(attribute.object_id, members[key]) is not members[key]:
                self._assignments.append((owner, key, attribute))
            elif attribute.members is not None:
                self.compare_members(members[key], attribute.members, module_code)

    def apply_assignments(self, load_object: Callable[[int], Any]) -> None:
        for owner, key, attribute in self._assignments:
            namespace: Mapping[Any, Any] = owner if isinstance(owner, dict) else vars(owner)
            try:
                value = attribute and load_object(attribute.object_id)
                if self._is_private_temporary_path(namespace.get(key), value):
                    continue
                if isinstance(owner, type):
                    setattr(owner, key, value) if attribute else delattr(owner, key)
                elif isinstance(namespace, dict):
                    namespace.update({key: value}) if attribute else namespace.pop(key, None)
            except Exception as error:  # The fitness may never use it.
                log.debug("A worker keeps its imported value of %r: %s", key, error)

    def _is_private_temporary_path(self, worker_value: Any, driver_value: Any) -> bool:
        """Return whether each process made the path with `tempfile` on import. Workers must not share one."""
        if isinstance(worker_value, str | PurePath) and isinstance(driver_value, str | PurePath):
            with contextlib.suppress(OSError, ValueError, IndexError):
                root = tempfile.gettempdir()
                worker_parts, driver_parts = (
                    Path(value).relative_to(root).parts for value in (worker_value, driver_value)
                )
                is_new = os.stat(Path(root, worker_parts[0])).st_ctime > self._start_time - _TIMESTAMP_TOLERANCE_SECONDS
                is_private = not os.stat(Path(root, worker_parts[0])).st_mode & 0o077
                return (
                    is_new
                    and is_private
                    and worker_parts[0] != driver_parts[0]
                    and worker_parts[1:] == driver_parts[1:]
                )
        return False


def _find_coassigned_keys(module_code: CodeType, keys: set[Any]) -> set[Any]:
    """Return the keys that a function assigns together with one of `keys`.

    A lazy initializer sets a flag beside the handle that it opens. A worker that lacks the handle
    must not receive the flag.
    """
    found: set[Any] = set()
    for code in walk_code(module_code) if keys else ():
        if code.co_name in ("<module>", "__init__"):
            continue
        instructions = list(dis.get_instructions(code))
        assigned = {item.argval for item in instructions if item.opname in ("STORE_GLOBAL", "STORE_ATTR")}
        assigned |= {
            previous.argval
            for previous, item in itertools.pairwise(instructions)
            if (previous.opname, item.opname) == ("LOAD_CONST", "STORE_SUBSCR")
        }
        if assigned & keys:
            found |= assigned
    return found
