"""The types in a schema. Each converts between an in-memory value and a stored one, which it validates."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np

from raypga.errors import UsageError
from raypga.validation import format_suggestion


class SchemaError(UsageError):
    """A stored value does not match its schema. The message names its key."""


class Context(NamedTuple):
    constructors: Mapping[ValueType, Callable[..., Any]]  # A record that has none is decoded to a dict.
    fixed_lengths: Mapping[str, int]  # Array dimensions that hold for the whole file.
    lengths: dict[str, int]  # Array dimensions that hold for the current record.
    key_path: str = ""

    def enter_key(self, key: str | int) -> Context:
        key_path = f"{self.key_path}[{key}]" if isinstance(key, int) else f"{self.key_path}.{key}".lstrip(".")
        return Context(self.constructors, self.fixed_lengths, self.lengths, key_path)

    def create_error(self, value: Any, expected: str) -> SchemaError:
        actual = (
            f"a {value.dtype} array of shape {value.shape}" if isinstance(value, np.ndarray) else reprlib.repr(value)
        )
        return SchemaError(f"{self.key_path or 'the top level'} is {actual}; expected {expected}")


def decode_tree(
    value_type: ValueType, tree: Any, constructors: Mapping[ValueType, Callable[..., Any]], **fixed_lengths: int
) -> Any:
    return value_type.decode(tree, Context(constructors, fixed_lengths, {}))


class ValueType:
    """Any value, stored as it is."""

    def encode(self, value: Any) -> Any:
        return value

    def decode(self, value: Any, context: Context) -> Any:
        return value


class Scalar(ValueType):
    def __init__(self, python_type: type, description: str) -> None:
        self._python_type, self._description = python_type, description

    def encode(self, value: Any) -> Any:
        return value if isinstance(value, self._python_type) else self._python_type(value)

    def decode(self, value: Any, context: Context) -> Any:
        if not isinstance(value, self._python_type):
            raise context.create_error(value, self._description)
        return value


class Integer(ValueType):
    """Also reads a float such as 20.0, since JSON has one number type."""

    def __init__(self, minimum: float = 0, maximum: float = 2**63 - 1) -> None:
        self._minimum, self._maximum = minimum, maximum

    def encode(self, value: Any) -> int:
        return int(value)

    def decode(self, value: Any, context: Context) -> int:
        if not (_is_integer(value) and self._minimum <= value <= self._maximum):
            raise context.create_error(value, f"an integer from {self._minimum} to {self._maximum}")
        return int(value)


class Number(ValueType):
    """A float, or an int where it was one. `null_value` replaces null, which is strict JSON's non-finite number."""

    def __init__(self, minimum: float | None = None, null_value: float | None = None) -> None:
        self._minimum, self._null_value = minimum, null_value

    def encode(self, value: Any) -> Any:
        return convert_to_json(value)

    def decode(self, value: Any, context: Context) -> Any:
        if value is None and self._null_value is not None:
            return self._null_value
        if type(value) not in (int, float):
            raise context.create_error(value, "a number")
        if self._minimum is not None and not self._minimum <= value < 1e300:
            raise context.create_error(value, f"a finite number of at least {self._minimum:g}")
        return value


class Array(ValueType):
    """A dimension is a length, or a name that has one length within a record."""

    def __init__(self, dtype: Any, *dimensions: str | int) -> None:
        self._dtype, self._dimensions = np.dtype(dtype), dimensions

    def decode(self, value: Any, context: Context) -> np.ndarray:
        if not (isinstance(value, np.ndarray) and (value.dtype, value.ndim) == (self._dtype, len(self._dimensions))):
            raise context.create_error(value, f"a {self._dtype} array with {len(self._dimensions)} dimensions")
        expected_shape = tuple(
            context.lengths.setdefault(dimension, length) if isinstance(dimension, str) else dimension
            for dimension, length in zip(self._dimensions, value.shape, strict=True)
        )
        if value.shape != expected_shape:
            raise context.create_error(value, f"shape {expected_shape}")
        return value


class Nullable(ValueType):
    def __init__(self, value_type: ValueType) -> None:
        self._value_type = value_type

    def encode(self, value: Any) -> Any:
        return None if value is None else self._value_type.encode(value)

    def decode(self, value: Any, context: Context) -> Any:
        return None if value is None else self._value_type.decode(value, context)


class ListOf(ValueType):
    def __init__(self, item_type: ValueType, python_type: type = list, min_length: int = 0) -> None:
        self._item_type, self._python_type, self._min_length = item_type, python_type, min_length

    def encode(self, value: Any) -> list[Any]:
        return [self._item_type.encode(item) for item in value]

    def decode(self, value: Any, context: Context) -> Any:
        if not isinstance(value, list | tuple) or len(value) < self._min_length:
            raise context.create_error(value, "a non-empty list" if self._min_length else "a list")
        return self._python_type(
            self._item_type.decode(item, context.enter_key(index)) for index, item in enumerate(value)
        )


class CountList(ListOf):
    """A tuple of non-negative integers, which may have millions of items."""

    def __init__(self) -> None:
        super().__init__(Integer(), tuple)

    def encode(self, value: Any) -> list[Any]:
        return list(value)

    def decode(self, value: Any, context: Context) -> Any:
        is_valid = isinstance(value, list) and set(map(type, value)) <= {int} and min(value, default=0) >= 0
        return tuple(value) if is_valid else super().decode(value, context)


class DictOf(ValueType):
    def __init__(self, item_type: ValueType) -> None:
        self._item_type = item_type

    def encode(self, value: Any) -> dict[str, Any]:
        return {key: self._item_type.encode(item) for key, item in value.items()}

    def decode(self, value: Any, context: Context) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise context.create_error(value, "an object")
        return {key: self._item_type.decode(item, context.enter_key(key)) for key, item in value.items()}


class Field(NamedTuple):
    value_type: ValueType
    attribute: str | None = None  # The name in memory, where it differs from the stored key.
    is_optional: bool = False  # If the key is absent, the constructor's default applies.


class Record(ValueType):
    """An object's attributes or a dict's items, stored by key. A strict record rejects unknown keys."""

    def __init__(self, *, is_strict: bool = False, **keys: Field | ValueType) -> None:
        self.fields = {key: item if isinstance(item, Field) else Field(item) for key, item in keys.items()}
        self.attributes = {field.attribute or key for key, field in self.fields.items()}
        self._is_strict = is_strict

    def encode(self, value: Any) -> dict[str, Any]:
        if self._is_strict and isinstance(value, dict) and (unknown_names := value.keys() - self.attributes):
            raise KeyError(f"The schema has no key for {sorted(unknown_names)}.")
        record = {}
        for key, field in self.fields.items():
            name = field.attribute or key
            if not isinstance(value, dict):
                record[key] = field.value_type.encode(getattr(value, name))
            elif name in value or not field.is_optional:
                record[key] = field.value_type.encode(value[name])
        return record

    def decode(self, value: Any, context: Context) -> Any:
        if not isinstance(value, dict):
            raise context.create_error(value, "an object")
        if self._is_strict:
            check_keys(value, self.fields, context)
        context, arguments = context._replace(lengths=dict(context.fixed_lengths)), {}
        for key, field in self.fields.items():
            if key in value:
                arguments[field.attribute or key] = field.value_type.decode(value[key], context.enter_key(key))
            elif not field.is_optional:
                raise SchemaError(f"{context.enter_key(key).key_path} is missing")
        return context.constructors.get(self, dict)(**arguments)


class TupleRecord(Record):
    """A plain tuple in memory, whose items are stored by key."""

    def encode(self, value: Any) -> dict[str, Any]:
        return super().encode(dict(zip(self.fields, value, strict=True)))

    def decode(self, value: Any, context: Context) -> tuple[Any, ...]:
        return tuple(super().decode(value, context).values())


class Component(ValueType):
    """An algorithm or a model: its public class name under "kind", and its public constructor parameters.

    Its entry in the constructors maps a name to the class. If `is_resolved`, no parameter may be null.
    """

    def __init__(self, *class_names: str, is_resolved: bool = False) -> None:
        self.class_names, self._is_resolved = class_names, is_resolved

    def encode(self, value: Any) -> dict[str, Any]:
        arguments = {field.name: getattr(value, field.name) for field in fields(value)}
        arguments = value.to_dict() if hasattr(value, "to_dict") else arguments
        return {"kind": type(value).__name__, **convert_to_json(arguments)}

    def decode(self, value: Any, context: Context) -> Any:
        if not isinstance(value, dict):
            raise context.create_error(value, 'an object with a "kind"')
        names = {name.lower(): name for name in self.class_names}
        name = names.get(str(value.get("kind")).lower().replace("-", "").replace("_", ""))
        if name is None:
            raise context.enter_key("kind").create_error(value.get("kind"), f"one of {', '.join(self.class_names)}")
        component_class = context.constructors[self](name)
        annotations = {field.name: str(field.type).split(" | ") for field in fields(component_class)}
        check_keys(value, ["kind", *annotations], context)
        arguments = {key: _convert_number(value[key], annotations[key]) for key in annotations if key in value}
        for key, type_names in annotations.items():
            if self._is_resolved and arguments.get(key) is None:
                raise SchemaError(f"{context.enter_key(key).key_path} is missing or null")
            if isinstance(arguments.get(key), list | dict) and not {"Any", "Sequence[int]"} & {*type_names}:
                raise context.enter_key(key).create_error(arguments[key], "a scalar")
        try:
            if hasattr(component_class, "from_dict"):
                return component_class.from_dict(arguments)
            return component_class(**arguments)
        except Exception as error:
            raise SchemaError(f"{context.key_path} is invalid: {str(error).removesuffix('.')}") from None


def check_keys(record: dict[str, Any], known_keys: Any, context: Context) -> None:
    for key in record:
        if key not in known_keys:
            hint = format_suggestion(str(key), known_keys).removesuffix(".")
            raise SchemaError(f"{context.enter_key(key).key_path} is not a known key. {hint}")


def convert_to_json(value: Any) -> Any:
    """Replace NumPy values and tuples with the built-in types that JSON reads back."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, dict):
        return {key: convert_to_json(item) for key, item in value.items()}
    return [convert_to_json(item) for item in value] if isinstance(value, list | tuple) else value


def _is_integer(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value) and value.is_integer())


def _convert_number(value: Any, type_names: list[str]) -> Any:
    """Convert an integer-valued number to the parameter's type, and to int within a list."""
    if isinstance(value, list):
        return [_convert_number(item, ["int"]) for item in value]
    if not _is_integer(value) or abs(value) > 2**63:
        return value
    return float(value) if "float" in type_names else int(value) if "int" in type_names else value
