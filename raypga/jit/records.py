"""A dict that a jitted function receives as a record, so that `x["name"]` works in Python and in compiled code."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numba.core import boxing, cgutils, types
from numba.core.datamodel import models
from numba.extending import NativeValue, register_model, typeof_impl, unbox
from numba.np.numpy_support import from_struct_dtype


class RecordDict(dict[str, Any]):
    """Its keys are the fields of the structured `dtype`. Compiled code reads a copy of its values."""

    def __init__(self, dtype: np.dtype[Any], items: Iterable[tuple[str, Any]] = ()) -> None:
        super().__init__(items)
        self.dtype = dtype

    def create_record(self) -> np.void:
        """The dict keeps the record alive, since compiled code holds only its address."""
        self._record: np.void = np.array(_convert_to_tuple(self, self.dtype), self.dtype)[()]  # type: ignore[assignment]
        return self._record

    def copy(self) -> RecordDict:
        return RecordDict(self.dtype, self.items())

    def __reduce__(self) -> Any:
        return RecordDict, (self.dtype, list(self.items()))


def _convert_to_tuple(values: Mapping[str, Any], dtype: Any) -> tuple[Any, ...]:
    return tuple(
        _convert_to_tuple(values[name], dtype[name]) if dtype[name].names else values[name] for name in dtype.names
    )


class _RecordDictType(types.Record):
    """A record that is unboxed from a `RecordDict`."""


register_model(_RecordDictType)(models.RecordModel)


@functools.cache
def _create_numba_type(dtype: np.dtype[Any]) -> _RecordDictType:
    record = from_struct_dtype(dtype)
    fields = [(name, field._asdict()) for name, field in record.fields.items()]
    return _RecordDictType(fields, record.size, record.aligned)


@typeof_impl.register(RecordDict)
def _get_numba_type(value: RecordDict, context: Any) -> _RecordDictType:
    return _create_numba_type(value.dtype)


@unbox(_RecordDictType)
def _unbox_record_dict(numba_type: _RecordDictType, value: Any, context: Any) -> NativeValue:
    builder, record = context.builder, context.pyapi.call_method(value, "create_record")
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, record)):
        builder.ret(context.pyapi.get_null_object())
    native = boxing.unbox_record(numba_type, record, context)
    context.pyapi.decref(record)
    return native
