"""The hypervolume and the IGD+ of a front, in objectives that are normalised by the best known front."""

import math

import moocore
import numpy as np

_REFERENCE_POINT = 1.1
_REFERENCE_COUNT = 2000
_SPHERICAL_PROBLEMS = {"dtlz2", "dtlz3", "dtlz4", *(f"wfg{number}" for number in range(4, 10))}


class Indicators:
    """The reference set is the true front where that is a simplex or a sphere, and else the union of `fronts`."""

    def __init__(self, name: str, objective_count: int, fronts: list[np.ndarray]) -> None:
        rng = np.random.default_rng(0)
        if name == "dtlz1" or name in _SPHERICAL_PROBLEMS:
            points = rng.dirichlet(np.ones(objective_count), _REFERENCE_COUNT)
            points /= 1 if name == "dtlz1" else np.linalg.norm(points, axis=1, keepdims=True)
            self._set_known_bounds(name, objective_count)
        else:
            points = moocore.filter_dominated(np.concatenate(fronts))
            self.low, self.high = points.min(axis=0), points.max(axis=0)
            if name.startswith(("wfg", "dtlz5", "dtlz6")):
                self._set_known_bounds(name, objective_count)
            points = (points - self.low) / (self.high - self.low)
            points = rng.permutation(points[(points <= _REFERENCE_POINT).all(axis=1)])[:_REFERENCE_COUNT]
        self.reference_set = points

    def _set_known_bounds(self, name: str, objective_count: int) -> None:
        self.low = np.zeros(objective_count)
        self.high = 2.0 * np.arange(1, objective_count + 1) if "wfg" in name else 0.5 if name == "dtlz1" else 1.0

    def measure_front(self, front: np.ndarray) -> tuple[float, float]:
        """Return the hypervolume as a fraction of the reference box, and IGD+. An empty front has 0 and infinity."""
        if not len(front):
            return 0.0, math.inf
        points, objective_count = (front - self.low) / (self.high - self.low), front.shape[1]
        reference = [_REFERENCE_POINT] * objective_count
        inside = points[(points < _REFERENCE_POINT).all(axis=1)]
        if not len(inside):
            volume = 0.0
        elif objective_count <= 5:
            volume = moocore.hypervolume(inside, ref=reference)
        else:
            volume = moocore.hv_approx(inside, ref=reference, nsamples=2**14)
        return volume / _REFERENCE_POINT**objective_count, moocore.igd_plus(points, ref=self.reference_set)
