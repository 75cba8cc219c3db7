"""Assertions that several test modules share."""

import numpy as np


def assert_same_answer(result, expected):
    np.testing.assert_equal(
        (result.nfev, result.stop, result.failures, result.x, result.fun),
        (expected.nfev, expected.stop, expected.failures, expected.x, expected.fun),
    )
