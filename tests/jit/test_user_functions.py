"""Contract tests for the inspection of numba's dispatchers and types."""

import numba
import numpy as np
import pytest

from raypga import UsageError
from raypga.jit.decorators import IS_JIT_DISABLED
from raypga.jit.user_functions import compile_user_function

pytestmark = pytest.mark.skipif(IS_JIT_DISABLED, reason="tests compiled code")

GENOME = np.zeros(4)


@pytest.mark.parametrize(
    ("function", "expected_type"),
    [
        (lambda x: x[0], numba.float64),
        (lambda x: 1, numba.int64),
        (lambda x: x[0] > 0, numba.boolean),
        (lambda x: (x[0], x[1]), numba.types.UniTuple(numba.float64, 2)),
        (lambda x: x, numba.float64[::1]),
        (lambda x: x[::2], numba.float64[:]),
    ],
    ids=["float", "literal", "bool", "tuple", "contiguous", "strided"],
)
def test_return_prototype_has_the_return_type(function, expected_type):
    pointer = compile_user_function(numba.njit(function), GENOME)
    assert pointer.address and numba.typeof(pointer.return_prototype) == expected_type


@pytest.mark.parametrize(
    "function",
    [
        numba.njit(lambda x, scale=1.0: scale),
        numba.njit(lambda x: (x[0], 1)),
        numba.njit(lambda x: (x, x)),
        numba.njit(lambda x: None),
        numba.jit(lambda x: 1.0, forceobj=True),
    ],
    ids=["default argument", "heterogeneous tuple", "tuple of arrays", "none", "object mode"],
)
def test_function_that_only_python_can_call_has_no_pointer(function):
    assert compile_user_function(function, GENOME) is None


def test_declared_signature_is_used_only_if_no_cast_is_needed():
    function = numba.njit("float64(float64[:])")(lambda x: x[0])
    assert compile_user_function(function, GENOME) is not None
    assert compile_user_function(function, GENOME.astype(np.int64)) is None


def test_typing_error_raises_usage_error():
    with pytest.raises(UsageError, match="numba cannot compile <lambda>"):
        compile_user_function(numba.njit(lambda x: x.missing_attribute), GENOME)
