"""Calls between kernels by address.

A kernel that calls another by name is linked with it and optimized again. A call by
address avoids that: each kernel compiles once, and only when a run uses it. numba's `FunctionType`
makes the same call, but costs tens of microseconds each time that Python passes one.

With `NUMBA_DISABLE_JIT=1`, kernels and intrinsics are plain functions, and an address is a key of a table.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba._dispatcher import compute_fingerprint
from numba.core import cgutils, types
from numba.core.compiler import CompileResult
from numba.core.runtime.nrtdynmod import incref_decref_ty

from raypga.jit.decorators import IS_JIT_DISABLED, Kernel, define_intrinsic


def get_compiled_address(compiled: CompileResult) -> int:
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


_CLOSURE_ARGUMENT_TYPES = (types.int64, types.int64)  # The closure, and the value.

_address_cache: dict[tuple[Any, bytes], int] = {}
_python_kernels: dict[int, Callable[..., Any]] = {}  # By address, when the JIT is disabled.


def get_kernel_address(function: Kernel, *arguments: object) -> int:
    """Return the address of `function` compiled for the types of `arguments`. `call_address` must pass those types."""
    try:
        key = (function, compute_fingerprint(arguments))
    except NotImplementedError:  # A type with no fingerprint, such as a random generator.
        return _compile_and_get_address(function, arguments)
    if key not in _address_cache:
        _address_cache[key] = _compile_and_get_address(function, arguments)
    return _address_cache[key]


def _compile_and_get_address(function: Kernel, arguments: tuple[Any, ...]) -> int:
    if IS_JIT_DISABLED:
        _python_kernels[id(function)] = function
        return id(function)
    argument_types = tuple(numba.typeof(argument) for argument in arguments)
    function.compile(argument_types)
    return get_compiled_address(function.overloads[argument_types])


@define_intrinsic(lambda address, _, arguments: _python_kernels[address](*arguments))
def call_address(typing_context: Any, address: Any, return_prototype: Any, arguments: Any) -> Any:
    """Call the jitted function at `address` with a tuple of arguments. The result is typed as `return_prototype`."""
    arguments, return_type = types.unliteral(arguments), types.unliteral(return_prototype)
    argument_types = tuple(arguments)

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        unpacked = cgutils.unpack_tuple(builder, values[2], len(argument_types))
        return _generate_call(context, builder, values[0], return_type, argument_types, unpacked)

    return return_type(types.int64, return_type, arguments), generate_code


def _generate_call(context: Any, builder: Any, address: Any, return_type: Any, argument_types: Any, values: Any) -> Any:
    convention = context.call_conv
    function = builder.inttoptr(address, convention.get_function_type(return_type, argument_types).as_pointer())
    status, result = convention.call_function(builder, function, return_type, argument_types, values)
    with cgutils.if_unlikely(builder, status.is_error):
        convention.return_status_propagate(builder, status)
    return result


def _create_python_closure(address: int, _: Any, before: tuple[Any, ...], after: tuple[Any, ...] | None) -> Any:
    return address and (lambda value: _python_kernels[address](*before, *(() if after is None else (value, *after))))


@define_intrinsic(_create_python_closure)
def create_closure(typing_context: Any, address: Any, return_prototype: Any, before: Any, after: Any) -> Any:
    """Bind a function to its arguments, so that a kernel that does not know their types can call it. Return an int64.

    `call_closure` passes `(*before, value, *after)`, or only `before` if `after` is None. The closure is 0 if `address`
    is, and otherwise points into the stack frame of the kernel that created it.
    """
    return_type, before, after = map(types.unliteral, (return_prototype, before, after))
    has_value = isinstance(after, types.BaseTuple)

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convention, int64 = context.call_conv, values[0].type
        function_type = convention.get_function_type(return_type, _CLOSURE_ARGUMENT_TYPES)
        entry = ir.Function(builder.module, function_type, builder.module.get_unique_name("closure"))
        entry.linkage = "internal"
        fields = cgutils.make_anonymous_struct(builder, [builder.ptrtoint(entry, int64), values[0], *values[2:]])
        storage = cgutils.alloca_once_value(builder, fields)

        inner = ir.IRBuilder(entry.append_basic_block())
        pointer, value = convention.decode_arguments(inner, _CLOSURE_ARGUMENT_TYPES, entry)
        _, target, before_value, after_value = cgutils.unpack_tuple(
            inner, inner.load(inner.inttoptr(pointer, storage.type)), 4
        )
        argument_types, arguments = tuple(before), cgutils.unpack_tuple(inner, before_value, len(before))
        if has_value:
            argument_types += (types.int64, *after)
            arguments += [value, *cgutils.unpack_tuple(inner, after_value, len(after))]
        result = _generate_call(context, inner, target, return_type, argument_types, arguments)
        convention.return_value(inner, context.get_return_value(inner, return_type, result))
        return builder.select(cgutils.is_null(builder, values[0]), int64(0), builder.ptrtoint(storage, int64))

    return types.int64(types.int64, return_type, before, after), generate_code


@define_intrinsic(lambda closure, _, value: closure(value))
def call_closure(typing_context: Any, closure: Any, return_prototype: Any, value: Any) -> Any:
    """Call a result of `create_closure`, with the same `return_prototype`."""
    return_type = types.unliteral(return_prototype)

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        entry = builder.load(builder.inttoptr(values[0], values[0].type.as_pointer()))
        return _generate_call(context, builder, entry, return_type, _CLOSURE_ARGUMENT_TYPES, values[::2])

    return return_type(types.int64, return_type, types.int64), generate_code


@define_intrinsic(lambda _: None)
def release_array(typing_context: Any, value: Any) -> Any:
    """In a noalloc kernel, decrement the reference count of an array from `call_address`. Ignore other types."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if isinstance(value, types.Array):
            meminfo = context.make_array(value)(context, builder, values[0]).meminfo
            decref = cgutils.get_or_insert_function(builder.module, incref_decref_ty, "NRT_decref")
            builder.call(decref, [builder.bitcast(meminfo, decref.args[0].type)])
        return context.get_dummy_value()

    return types.none(value), generate_code
