"""Contract tests for numba's calling convention, its reference counting and its intrinsics."""

import sys
from typing import NamedTuple

import numba
import numpy as np
import pytest

from raypga.jit.decorators import IS_JIT_DISABLED, compile_kernel, compile_noalloc_kernel, is_jitted
from raypga.jit.function_pointers import call_address, call_closure, create_closure, get_kernel_address, release_array
from raypga.jit.intrinsics import count_set_bits, count_trailing_zeros, replace_mutation_rate, select_branchless
from raypga.jit.overloads import count_values, get_value, is_inexact_integer
from raypga.jit.user_functions import compile_user_function

requires_jit = pytest.mark.skipif(IS_JIT_DISABLED, reason="tests compiled code")


@compile_noalloc_kernel
def get_scaled_element(values, index):
    if index >= len(values):
        raise IndexError("index is out of range")
    return 2.0 * values[index]


@compile_noalloc_kernel
def call_with_array(address, values, index):
    return call_address(address, 0.0, (values, index))


def test_call_by_address_returns_the_value_and_propagates_exceptions():
    values = np.arange(3.0)
    address = get_kernel_address(get_scaled_element, values, 0)
    assert call_with_array(address, values, 2) == 4.0
    with pytest.raises(IndexError, match="index is out of range"):
        call_with_array(address, values, 3)


@compile_noalloc_kernel
def call_through_closures(address, values, index):
    with_value = create_closure(address, 0.0, (values,), ())
    without_value = create_closure(address, 0.0, (values, 1), None)
    return call_closure(with_value, 0.0, index), call_closure(without_value, 0.0, 0), create_closure(0, 0.0, (), ())


def test_closure_passes_its_bound_arguments_and_propagates_exceptions():
    values = np.arange(3.0)
    address = get_kernel_address(get_scaled_element, values, 0)
    assert call_through_closures(address, values, 2) == (4.0, 2.0, 0)
    with pytest.raises(IndexError, match="index is out of range"):
        call_through_closures(address, values, 3)


@requires_jit
def test_address_depends_only_on_the_argument_types():
    address = get_kernel_address(get_scaled_element, np.zeros(3), 0)
    assert get_kernel_address(get_scaled_element, np.ones(5), 1) == address
    assert get_kernel_address(get_scaled_element, np.zeros(3, np.int64), 0) != address


@requires_jit
def test_noalloc_kernel_cannot_allocate():
    with pytest.raises(numba.NumbaError, match="NRT required"):
        compile_noalloc_kernel(lambda: np.zeros(3).sum())()


@requires_jit
@pytest.mark.parametrize("should_release", [False, True])
def test_release_array_drops_the_reference_of_a_returned_array(should_release):
    @compile_noalloc_kernel
    def call_and_release(address, return_prototype, values):
        result = call_address(address, return_prototype, (values,))
        if should_release:
            release_array(result)

    values = np.zeros(3)
    pointer = compile_user_function(numba.njit(lambda x: x), values)
    initial_count = sys.getrefcount(values)
    numba.njit(lambda address, prototype, x: call_and_release(address, prototype, x))(*pointer, values)
    assert sys.getrefcount(values) == initial_count + (not should_release)


@requires_jit
def test_kernel_is_detected_as_jitted_and_pickled_by_name():
    assert is_jitted(get_scaled_element) and is_jitted(numba.njit(lambda: 0)) and not is_jitted(sum)
    assert get_scaled_element.__reduce__() == "get_scaled_element"


@compile_noalloc_kernel
def apply_bit_intrinsics(word):
    return count_set_bits(word), count_trailing_zeros(word), select_branchless(word > 8, 1.0, -1.0)


@pytest.mark.parametrize(
    ("word", "expected"), [(0, (0, 64, -1)), (0b1100, (2, 2, 1)), (2**63, (1, 63, 1)), (2**64 - 1, (64, 0, 1))]
)
def test_bit_intrinsics_return_known_values(word, expected):
    assert apply_bit_intrinsics(np.uint64(word)) == expected


class Operators(NamedTuple):
    crossover_rate: float
    mutation_rate: float


def test_replace_mutation_rate_changes_only_that_field():
    replace_rate = compile_kernel(lambda operators: replace_mutation_rate(operators, 0.25))
    assert replace_rate(Operators(0.9, 0.5)) == Operators(0.9, 0.25)


@requires_jit
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (1.5, (1, 1.5, False)),
        ((1.0, 2.0), (2, 1.0, False)),
        (np.array([2**53 + 1, 0, 0]), (3, 2**53 + 1, True)),
        (np.array([2**60]), (1, 2**60, False)),
        (np.array([2**63 - 1]), (1, 2**63 - 1, False)),
    ],
)
def test_overloads_accept_scalars_tuples_and_arrays(values, expected):
    assert describe_values(values) == expected


@compile_noalloc_kernel
def describe_values(values):
    return count_values(values), get_value(values, 0), is_inexact_integer(get_value(values, 0))
