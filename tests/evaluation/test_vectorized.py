"""Vectorised functions: arrays of other libraries, shared calls, their two costs, and their rounding."""

import os

import numpy as np
import pytest

import raypga
from raypga import DE, Islands, Real
from raypga.backends import gpu
from raypga.runtime.calibration import estimate_vectorized_costs

SPACE = Real(-1, 2, size=4)


class DeviceArray:
    """Like a GPU tensor, it refuses an implicit conversion, and exports a copy only if asked for the CPU."""

    requires_grad = False

    def __init__(self, values):
        self._values, self.shape = np.asarray(values), np.shape(values)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, dl_device=None, max_version=None, **_):
        if dl_device != (1, 0) or self.requires_grad:
            raise BufferError("The array cannot be exported to this device.")
        return self._values.__dlpack__(max_version=max_version)


class GraphArray(DeviceArray):
    requires_grad = True

    def detach(self):
        return DeviceArray(self._values)


class UnexportableArray(DeviceArray):
    def __dlpack__(self, **_):
        raise BufferError("NumPy lacks this type.")

    def tolist(self):
        return self._values.tolist()


def compute_spheres(xs):
    return (xs**2).sum(axis=-1)


@pytest.mark.parametrize("array_class", [DeviceArray, GraphArray, UnexportableArray])
@pytest.mark.parametrize("vectorized", [True, False])
def test_device_array_gives_same_run_as_numpy_array(array_class, vectorized):
    def run_search(convert):
        def simulate(xs):
            return {
                "fun": convert(compute_spheres(xs)),
                "constraints": [convert(0.5 - xs[..., 0])],
                "x0": convert(xs[..., 0]),
            }

        return raypga.minimize(
            simulate, SPACE, algorithm=DE(), vectorized=vectorized, seed=1, max_evaluations=200, record=True
        )

    result, expected = run_search(array_class), run_search(np.asarray)
    assert result.fun == expected.fun
    np.testing.assert_equal(result.evaluations["x0"].tolist(), expected.evaluations["x0"].tolist())


@pytest.mark.parametrize("record", [False, True])
def test_one_call_evaluates_all_demes_with_unchanged_result(record):
    sizes = []
    keywords = {
        "algorithm": DE(),
        "model": Islands(5, 10, epoch=4),
        "seed": 1,
        "max_evaluations": 1000,
        "record": record,
    }
    result = raypga.minimize(
        lambda xs: sizes.append(len(xs)) or compute_spheres(xs), SPACE, vectorized=True, **keywords
    )
    expected = raypga.minimize(compute_spheres, SPACE, **keywords)
    assert np.median(sizes) == 50 and sum(sizes) == result.nfev == expected.nfev
    np.testing.assert_equal(list(result.populations), list(expected.populations))


def test_failing_row_of_shared_call_is_charged_to_its_genome():
    def compute_or_fail(xs):
        if (xs[..., 0] > 1.5).any():
            raise ValueError("outside the model's range")
        return compute_spheres(xs)

    keywords = {
        "algorithm": DE(),
        "model": Islands(3, 10, epoch=2),
        "seed": 1,
        "max_evaluations": 300,
        "on_error": "worst",
    }
    result, expected = (raypga.minimize(compute_or_fail, SPACE, vectorized=flag, **keywords) for flag in (True, False))
    assert (result.fun, result.failures) == (expected.fun, expected.failures) and result.failures > 0


def test_costs_separate_call_from_genome_and_ignore_first_call():
    measured, _ = estimate_vectorized_costs(np.array([2.0, 0.011, *[0.001] * 6]))
    assert (measured["t_call"], measured["t_f"]) == pytest.approx((0.01, 0.001))
    assert estimate_vectorized_costs(np.array([0.01, 0.01, *[0.0] * 6]))[0]["t_f"] == pytest.approx(1e-5)


@pytest.mark.parametrize(("dtype", "rounding"), [(np.float32, 3e-4), (np.float64, 1e-7)])
def test_rounding_that_depends_on_batch_size_is_not_noise(dtype, rounding):
    rng = np.random.default_rng(0)

    def run_search(compute_factor):
        def compute_values(xs):
            return ((1 + compute_spheres(xs)) * compute_factor(len(xs))).astype(dtype)

        return raypga.minimize(compute_values, SPACE, algorithm=DE(), vectorized=True, seed=1, max_evaluations=500)

    assert not run_search(lambda count: 1 + rounding * (count > 1)).noisy
    assert run_search(lambda count: rng.normal(1, 0.05, count)).noisy


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="The detection reads /proc")
@pytest.mark.parametrize(("workers", "expected"), [(None, 1), (3, 3)])
def test_fitness_that_opens_gpu_is_planned_for_one_process_by_default(workers, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(gpu, "_DEVICE_PATHS", (str(tmp_path / "device"),))
    monkeypatch.setattr(gpu, "_has_gpu_driver", lambda: True)
    monkeypatch.setattr("raypga.runtime.backend_manager.count_usable_cores", lambda: 8)
    keywords = {"algorithm": DE(), "workers": workers, "max_evaluations": 50, "backend": "inline"}
    assert raypga.minimize(compute_spheres, SPACE, **keywords).plan.workers == (workers or 8)
    files = []

    def compute_on_gpu(x):
        files[:] = files or [(tmp_path / "device").open("w")]
        return compute_spheres(x)

    try:
        assert raypga.minimize(compute_on_gpu, SPACE, **keywords).plan.workers == expected
    finally:
        files[0].close()
