"""The candidates for one proposal, in order of preference. benchmarks/costly.py checks the constants."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from scipy.spatial.distance import cdist

from raypga.algorithms.surrogate.encoding import PointEncoding
from raypga.algorithms.surrogate.run_state import RunState

_MEAN_INTERVALS = (12, 2)  # At most one of this many proposals is the model's minimum, at accuracy 0 and 1.

_SAMPLE_COUNT = 10
_CONSTRAINED_SAMPLE_COUNT = 40
_LOG_STEP_DEVIATION = 0.4
_MAX_AXIS_LENGTH = 0.25
_CATEGORY_RATE = 3.0  # A sample changes each category with this probability, times the step size.

# A mutation changes a few genes of the incumbent, at a scale independent of the run's. Shares are of all proposals.
_MIN_MUTATION_SHARE = 0.07
_INACCURATE_MUTATION_SHARE = 0.4  # Added at accuracy 0, and less below _COARSE_STEP_SIZE.
_COARSE_STEP_SIZE = 0.05
_DISCRETE_MUTATION_SHARE = 0.2  # These change one discrete gene, which a small step size would freeze.
_MUTANT_COUNT = 20
_MAX_MUTATION_RATE = 0.3
_MUTATION_STEP_RANGE = (0.04, 0.3)

_MIN_RELATIVE_GAP = 0.5  # A sample's distance from the latest proposals, relative to that of the average sample.
_FALLBACK_SAMPLE_COUNT = 32
_FALLBACK_STEP_SIZE = 0.03
_MAX_ENUMERATED_COUNT = 4096


def generate_candidates(run: RunState, encoding: PointEncoding, generator: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield blocks of points. A later block is for when all earlier points were proposed or recorded before."""
    if run.models is not None:
        run.samples_until_mean -= 1
        if run.is_mean_new and run.samples_until_mean <= 0:
            longest, shortest = _MEAN_INTERVALS
            run.samples_until_mean = shortest + int((longest - shortest) * (1 - run.accuracy) ** 2)
            run.is_mean_new = False
            yield run.mean[None]
        draw = generator.random()
        share = _MIN_MUTATION_SHARE + _INACCURATE_MUTATION_SHARE * (1 - run.accuracy) * min(
            1, run.step_size / _COARSE_STEP_SIZE
        )
        if draw < share:
            mask = generator.random((_MUTANT_COUNT, encoding.size)) < _MAX_MUTATION_RATE * generator.random()
            mask[np.arange(_MUTANT_COUNT), generator.integers(encoding.size, size=_MUTANT_COUNT)] = True
            points = _mutate_incumbent(run, encoding, mask, generator)
        elif draw < share + _DISCRETE_MUTATION_SHARE and encoding.is_discrete.any():
            mask = np.zeros((_SAMPLE_COUNT, encoding.size), bool)
            mask[:, generator.choice(np.flatnonzero(encoding.is_discrete))] = True
            points = _mutate_incumbent(run, encoding, mask, generator)
        else:
            count = _SAMPLE_COUNT if run.models.violation is None else _CONSTRAINED_SAMPLE_COUNT
            points = _sample_around_mean(run, encoding, count, generator)
        yield _defer_crowded_points(run, points[run.models.rank_points(points)])
        for mutation_count in 1, 3:
            mask = generator.random((_FALLBACK_SAMPLE_COUNT, encoding.size)) < mutation_count / encoding.size
            points = encoding.mutate(run.incumbent, mask, _FALLBACK_STEP_SIZE * mutation_count, generator)
            yield points[run.models.rank_points(points)]
    elif not run.is_start_uniform:
        yield _sample_around_mean(run, encoding, _SAMPLE_COUNT, generator)
    yield encoding.sample_uniformly(_FALLBACK_SAMPLE_COUNT, generator)
    if encoding.point_count <= _MAX_ENUMERATED_COUNT:
        yield generator.permutation(encoding.enumerate_points())


def _sample_around_mean(
    run: RunState, encoding: PointEncoding, count: int, generator: np.random.Generator
) -> np.ndarray:
    size = encoding.ordered_count
    lengths = np.minimum(run.step_size * run.metric.lengths, _MAX_AXIS_LENGTH) * generator.lognormal(
        0, _LOG_STEP_DEVIATION
    )
    points = np.tile(run.mean, (count, 1))
    points[:, :size] += (generator.standard_normal((count, size)) * lengths) @ run.metric.directions
    points[:, :size] = 1 - abs(
        1 - abs(points[:, :size])
    )  # Reflects at the bounds, where clipped samples would pile up.
    if size == encoding.size:
        return encoding.clip_and_round(points)
    mask = generator.random(points.shape) < min(0.5, _CATEGORY_RATE * run.step_size)
    mask[:, :size] = False
    return encoding.mutate(points, mask, 0.0, generator)


def _mutate_incumbent(
    run: RunState, encoding: PointEncoding, mask: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    step_size = math.exp(generator.uniform(*np.log(_MUTATION_STEP_RANGE)))
    return encoding.mutate(run.incumbent, mask, step_size, generator)


def _defer_crowded_points(run: RunState, points: np.ndarray) -> np.ndarray:
    """Move the points that lie unusually near one of the latest proposals to the end."""
    assert run.models is not None
    if not len(run.latest_proposals):
        return points
    locations = np.hstack(run.models.frame.compute_features(np.vstack([points, run.latest_proposals])))
    gaps = cdist(locations[: len(points)], locations[len(points) :]).min(axis=1)
    return points[np.argsort(gaps < _MIN_RELATIVE_GAP * gaps.mean(), kind="stable")]
