"""Compile a user's jitted function and inspect its types, so that a kernel can call it by address."""

from __future__ import annotations

from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core import types
from numba.core.compiler import CompileResult
from numba.core.errors import NumbaError
from numba.core.registry import CPUDispatcher
from numba.np.numpy_support import as_dtype

from raypga.errors import UsageError
from raypga.jit.function_pointers import get_compiled_address


class FunctionPointer(NamedTuple):
    """The first two arguments of `call_address`."""

    address: int
    return_prototype: Any


def compile_user_function(function: CPUDispatcher, *arguments: object) -> FunctionPointer | None:
    """Compile `function` for the types of `arguments`. Return None if only Python can call it.

    That is the case if an argument needs a cast or a default, if the function uses object mode, or if it returns
    anything but a number, a homogeneous tuple of numbers or a 1-D array.
    """
    if function.py_func.__code__.co_argcount != len(arguments):
        return None
    try:
        compiled = _compile_for_types(function, tuple(map(numba.typeof, arguments)))
    except NumbaError as error:
        raise UsageError(f"numba cannot compile {function.__name__} for this space: {error}") from None
    if compiled is None or compiled.objectmode:
        return None
    return_prototype = _create_prototype(compiled.signature.return_type)
    return None if return_prototype is None else FunctionPointer(get_compiled_address(compiled), return_prototype)


def _compile_for_types(function: CPUDispatcher, argument_types: tuple[types.Type, ...]) -> CompileResult | None:
    if argument_types not in function.overloads and function._can_compile:
        function.compile(argument_types)
    for parameter_types, compiled in function.overloads.items():
        if len(parameter_types) == len(argument_types) and all(map(_is_compatible, argument_types, parameter_types)):
            return compiled
    return None


def _is_compatible(argument_type: types.Type, parameter_type: types.Type) -> bool:
    """Return True if the argument can be passed without a cast."""
    if isinstance(argument_type, types.Array) and isinstance(parameter_type, types.Array):
        return (
            (argument_type.dtype, argument_type.ndim) == (parameter_type.dtype, parameter_type.ndim)
            and argument_type.mutable >= parameter_type.mutable
            and parameter_type.layout in ("A", argument_type.layout)
        )
    return bool(argument_type == parameter_type)


def _create_prototype(numba_type: types.Type) -> Any:
    """Return a value with the memory layout of `numba_type`, or None if the type is unsupported."""
    numba_type = types.unliteral(numba_type)
    if isinstance(numba_type, types.Integer | types.Float | types.Boolean):
        return as_dtype(numba_type).type(0)
    is_vector = isinstance(numba_type, types.Array) and numba_type.ndim == 1
    if not (is_vector or isinstance(numba_type, types.UniTuple)):
        return None
    element = _create_prototype(numba_type.dtype)
    if not isinstance(element, np.generic):
        return None
    if not is_vector:
        return (element,) * numba_type.count
    # The layout in the type selects the indexing code, so the array is strided unless it is known to be contiguous.
    values = np.full(4, element)
    return values if numba_type.layout == "C" else values[::2]
