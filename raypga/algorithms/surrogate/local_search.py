"""The update of a run from its results: models, mean, step size and metric.

A rate is per turnover of the training set, so it depends on neither the refit interval nor the number of workers.
benchmarks/costly.py checks the constants.
"""

from __future__ import annotations

import math

import numpy as np

from raypga.algorithms.surrogate.encoding import PointEncoding
from raypga.algorithms.surrogate.local_models import FitQuality, LocalModels, fit_local_models
from raypga.algorithms.surrogate.metric import (
    MISMATCH_DISTANCE,
    compute_hessian_update,
    compute_likelihood_update,
    compute_step_update,
)
from raypga.algorithms.surrogate.run_state import RunState
from raypga.algorithms.surrogate.trust_region import minimize_model

MAX_TRAINING_COUNT = 300
_MIN_TRAINING_COUNT = 40
_MIN_DISCRETE_TRAINING_COUNT = 160  # The model must also cover other values of the discrete genes.
_MIN_FIT_COUNT = 4
_MAX_LATEST_PROPOSAL_COUNT = 128
_FITS_PER_WAVE = 5  # A wave is one result from each worker.
_FITS_PER_TURNOVER = 45  # At most. It bounds the cost of a proposal.
_ELITE_PER_WORKER = 0.25
_CONTENDER_COUNT = 3

_TRUST_RADII = (1.0, 3.5)  # Of one Newton step at accuracy 0 and 1, in units of the length of a sample's step.
_FULL_TRUST_POINTS_PER_GENE = 4  # With fewer points the radius is smaller.
_SPREAD_FACTOR = 0.7
_PATH_FACTOR = 1.0
_JUMP_FACTOR = 0.1
_GROWTH_RATE = 3.0
_MIN_SHRINK_RATE = 0.5
_ACCURATE_SHRINK_RATE = 6.0
_NOISY_GROWTH_RATE = 0.3  # Under noise the step size grows until the model detects a signal.

_MIN_HESSIAN_RATE = 1.0
_ACCURATE_HESSIAN_RATE = 2.0
_LIKELIHOOD_RATE = 10.0
_ELITE_STEP_RATE = 1.5
_BOUNDARY_SHARE = 0.2  # With this share of excluded training points, the metric follows the elite alone.

_MAX_STAGNATION_TURNOVERS = 4
_MIN_STEP_LENGTH = 1e-10
_MIN_RELATIVE_RANGE = 1e-12


class LocalSearch:
    def __init__(self, run: RunState, encoding: PointEncoding, generator: np.random.Generator, is_noisy: bool) -> None:
        self.run = run
        self.parallelism = 1.0
        self._encoding, self._generator, self._is_noisy = encoding, generator, is_noisy

    def add_proposal(self, point: np.ndarray) -> None:
        count = min(int(2 * self.parallelism), _MAX_LATEST_PROPOSAL_COUNT)
        self.run.latest_proposals = np.vstack([self.run.latest_proposals[-count:], point])

    def add_result(self, point: np.ndarray, scores: np.ndarray) -> None:
        run, training_count = self.run, self._get_training_count()
        run.points, run.scores = np.vstack([run.points, point]), np.vstack([run.scores, scores])
        run.unfitted_count += 1
        run.stagnation_count += 1
        if tuple(scores) < tuple(run.best_scores):
            run.best_scores, run.has_new_best, run.stagnation_count = scores, True, 0
        run.has_finished |= run.stagnation_count > _MAX_STAGNATION_TURNOVERS * training_count / run.shrink_factor
        if len(run.points) > 4 * training_count:
            rows = np.union1d(self.rank_results()[:training_count], np.arange(len(run.points))[-2 * training_count :])
            run.points, run.scores = run.points[rows], run.scores[rows]

    def rank_results(self) -> np.ndarray:
        return np.lexsort(self.run.scores.T[::-1])

    def update_if_due(self) -> None:
        run, count = self.run, len(self.run.points)
        wave_interval = min(self.parallelism / _FITS_PER_WAVE, count / 8)
        interval = max(wave_interval, min(count, self._get_training_count()) / _FITS_PER_TURNOVER)
        if count < _MIN_FIT_COUNT or run.unfitted_count < interval or run.best_scores[0] == np.inf:
            return
        if run.models is not None or (run.scores != run.best_scores).any():
            self._update_run()

    def _get_training_count(self) -> int:
        """Twice the number of coefficients of a quadratic, and at least two waves."""
        size = self._encoding.size
        min_count = _MIN_DISCRETE_TRAINING_COUNT if self._encoding.is_discrete.any() else _MIN_TRAINING_COUNT
        count = max(min_count, (size + 1) * (size + 2), int(2 * self.parallelism))
        return MAX_TRAINING_COUNT if self._is_noisy else min(count, MAX_TRAINING_COUNT)

    def _update_run(self) -> None:
        run, encoding = self.run, self._encoding
        training_count = self._get_training_count()
        turnover = min(run.unfitted_count / training_count, 1.0)
        elite_count = min(encoding.size + int(_ELITE_PER_WORKER * self.parallelism) + 2, len(run.points) // 2)
        elite = self.rank_results()[: max(elite_count, _CONTENDER_COUNT) + 1]
        if run.models is None:
            run.incumbent = run.mean = run.trailing_mean = run.points[elite[0]]
        origin = run.points[elite[0]] if run.has_new_best else run.incumbent

        squared_distances = run.metric.compute_squared_distances(run.points, origin)
        nearest = np.argsort(squared_distances, kind="stable")[:training_count]
        if run.scores[nearest, 0].min() == np.inf:
            run.has_finished = True
            return
        squared_extent = squared_distances[nearest[-1]]
        radius = math.sqrt(max(squared_distances[nearest[len(nearest) // 2]], 1e-12 * squared_extent, 1e-40))
        mismatch_distance = MISMATCH_DISTANCE * (encoding.size - encoding.ordered_count) / radius**2
        frame = run.metric.create_frame(origin, radius)
        models, quality = fit_local_models(
            frame, mismatch_distance, run.points[nearest], run.scores[nearest], run.variances
        )
        run.models, run.accuracy = models, quality.accuracy

        self._select_incumbent(models, origin, elite[:_CONTENDER_COUNT], squared_extent)
        spread = run.metric.compute_step_size(run.points[elite], run.incumbent) + 1e-20
        run.mean = run.incumbent
        if encoding.ordered_count:
            step_length = min(run.step_size, 2 * spread) * math.sqrt(encoding.size) / radius
            trust_radius = float(np.interp(quality.accuracy, (0, 1), _TRUST_RADII)) * step_length
            trust_radius *= min(1, len(run.points) / (_FULL_TRUST_POINTS_PER_GENE * encoding.size)) ** 2
            margin = quality.violation_error * self._generator.random()
            run.mean = minimize_model(models, encoding, run.incumbent, trust_radius, margin)
        run.is_mean_new = bool((run.mean != origin).any())
        self._adapt_step_size(spread, quality.accuracy, turnover)
        if encoding.ordered_count > 1:
            self._adapt_metric(models, quality, run.points[elite], turnover)
        self._detect_convergence(run.scores[elite])
        run.unfitted_count, run.has_new_best = 0, False

    def _select_incumbent(
        self, models: LocalModels, origin: np.ndarray, best_rows: np.ndarray, squared_extent: float
    ) -> None:
        """Let the model choose among `origin`, the best results and the last mean, where it has training points."""
        run = self.run
        contenders = [origin, *run.points[best_rows[run.scores[best_rows, 0] == run.best_scores[0]]]]
        points = np.array(contenders + [run.mean] if models.violation is None else contenders)
        points = points[run.metric.compute_squared_distances(points, origin) <= squared_extent]
        incumbent = points[models.objective.predict(models.frame.compute_features(points)).argmin()]
        run.step_size = max(run.step_size, _JUMP_FACTOR * run.metric.compute_step_size(run.incumbent, incumbent))
        run.incumbent = incumbent

    def _adapt_step_size(self, spread: float, accuracy: float, turnover: float) -> None:
        """Follow the spread of the elite and the movement of the mean. An inaccurate model slows the decrease."""
        run, size = self.run, self._encoding.ordered_count
        weight = min(1.0, run.unfitted_count / (3 * self._encoding.size + self.parallelism))
        run.trailing_mean = run.trailing_mean + weight * (run.incumbent - run.trailing_mean)
        run.trailing_mean[size:] = run.mean[size:]
        target = max(
            _SPREAD_FACTOR * spread,
            run.metric.compute_step_size(run.incumbent, run.mean),
            _PATH_FACTOR * accuracy * run.metric.compute_step_size(run.trailing_mean, run.mean),
        )
        shrink_rate = _ACCURATE_SHRINK_RATE * accuracy * run.shrink_factor ** (1 - accuracy)
        shrink_rate += -_NOISY_GROWTH_RATE if self._is_noisy else _MIN_SHRINK_RATE * run.shrink_factor
        change = min(max(math.log(target / run.step_size), -turnover * shrink_rate), turnover * _GROWTH_RATE)
        run.step_size = min(run.step_size * math.exp(change), 1.0)

    def _adapt_metric(
        self, models: LocalModels, quality: FitQuality, elite_points: np.ndarray, turnover: float
    ) -> None:
        """Follow the model's Hessian and likelihood, or at a boundary of the feasible region the elite."""
        run = self.run
        coordinates, categories = models.frame.compute_features(np.vstack([run.incumbent, elite_points]))
        _, hessian = models.objective.compute_derivatives(coordinates[0], categories[0])
        boundary_weight = min(1.0, quality.excluded_share / _BOUNDARY_SHARE)
        hessian_rate = (1 - boundary_weight) * (_MIN_HESSIAN_RATE + _ACCURATE_HESSIAN_RATE * quality.accuracy)
        update = min(hessian_rate * turnover, 1.0) * compute_hessian_update(hessian)
        likelihood_rate = (1 - boundary_weight) * _LIKELIHOOD_RATE
        update += min(likelihood_rate * turnover, 1.0) * compute_likelihood_update(quality.scale_gradient)
        if boundary_weight:
            step_update = compute_step_update(coordinates[1:] - coordinates[0])
            update += min(boundary_weight * _ELITE_STEP_RATE * turnover, 1.0) * step_update
        run.metric = run.metric.stretch_axes(update)

    def _detect_convergence(self, elite_scores: np.ndarray) -> None:
        run = self.run
        (least_violation, least_value), (violation, value) = elite_scores[[0, -1]].tolist()
        if least_violation:
            least_value, value = least_violation, violation
        run.elite_range = math.inf if violation and not least_violation else value - least_value
        is_flat = run.elite_range <= _MIN_RELATIVE_RANGE * abs(least_value) and run.stagnation_count > len(elite_scores)
        run.has_finished |= is_flat or run.step_size * float(run.metric.lengths.max(initial=1)) < _MIN_STEP_LENGTH
