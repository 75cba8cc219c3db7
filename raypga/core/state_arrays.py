"""The arrays of a compiled algorithm's state that must be stored. An array is stored unless its annotation says not."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Annotated, Any, TypeVar, get_type_hints

import numpy as np

T = TypeVar("T")
Constant = Annotated[T, "constant"]  # Rebuilt by `create_state` and never written.
Scratch = Annotated[T, "scratch"]  # Always overwritten before it is read.
PerBatch = Annotated[T, "per_batch"]  # Written by ask and read by tell, so stored only while a batch is open.


def iterate_stored_arrays(state: Any, has_open_batch: bool, prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """Yield the stored arrays of the named tuple `state` and of those nested in it, with dot-separated names."""
    state_class: Any = type(state)
    for name in _list_stored_fields(state_class, has_open_batch):
        value = getattr(state, name)
        if isinstance(value, np.ndarray):
            yield prefix + name, value
        elif isinstance(value, tuple):
            yield from iterate_stored_arrays(value, has_open_batch, f"{prefix}{name}.")


@functools.cache
def _list_stored_fields(state_class: Any, has_open_batch: bool) -> list[str]:
    stored_roles = [(), ("per_batch",)] if has_open_batch else [()]
    annotations = get_type_hints(state_class, include_extras=True)
    return [name for name in state_class._fields if getattr(annotations[name], "__metadata__", ()) in stored_roles]
