"""The ask and tell kernels of CMA-ES, after Hansen (2016) and Akimoto and Hansen (2020).

The covariance is stored as a standard deviation per gene and a correlation matrix. This avoids underflow and overflow,
allows a limit on each standard deviation, and makes the diagonal variant the same code with an empty matrix.

The distribution is defined on unbounded coordinates, called positions. A position is reflected at `margin` outside each
bound, and mapped quadratically within `margin` of it, so that an optimum on a bound becomes a smooth interior optimum.
Elsewhere the map is the identity: the linear region.

Helpers with one caller are inlined by numba, so that they are optimised only once.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from raypga.algorithms.cmaes.linear_algebra import add_weighted_rows, factorize_cholesky, whiten_vector
from raypga.algorithms.convergence import (
    GENE_BLOCK_SIZE,
    NORMAL_QUANTILES,
    compute_resolution,
    is_close,
    is_range_negligible,
)
from raypga.core.deme import (
    ACTIVE,
    CONVERGED,
    CONVERGENCE_STATUS,
    GENERATION,
    LAST_PROGRESS_GENERATION,
    POPULATION_CHANGED,
    STAGNATED,
    DemeState,
    accept_candidates,
)
from raypga.core.rng import draw_word, load_rng_state, store_rng_state
from raypga.core.scores import is_better
from raypga.core.state_arrays import Constant, PerBatch, Scratch
from raypga.jit.decorators import compile_internal_kernel
from raypga.spaces.numeric import REAL, GeneBounds

U = np.uint64

MAX_SPREAD_FRACTION = 1 / 3  # Relative to the distance between a gene's two reflection points.
_MAX_SAMPLING_ATTEMPTS = 3  # Attempts to sample a candidate within the linear region.
_MAX_IMMIGRANT_DISTANCE = 3.0  # In standard deviations. A more distant immigrant widens the distribution.
_FLAT_REGION_WIDTH = 1e8  # In resolutions. Closer to an optimum than this, scores differ only by rounding error.

# Indices into `CMAESState.scalars`: the best median value so far, the damping factor of the diagonal update, and the
# number of generations since the distribution was created or widened.
BEST_MEDIAN, DIAGONAL_DAMPING, AGE = range(3)


class LearningRates(NamedTuple):
    effective_parent_count: float  # mu_eff in Hansen (2016).
    step_path: float  # c_sigma
    step_damping: float  # d_sigma
    expected_norm: float  # Of a standard normal vector.
    path: float  # c_c
    rank_one: float  # c_1
    rank_mu: float  # c_mu
    diagonal_rank_one: float
    diagonal_rank_mu: float
    factorization_interval: int  # Generations between two Cholesky factorisations.


class CMAESState(NamedTuple):
    """The state of CMA-ES. Per-gene vectors have one entry for each of `free_genes`, whose bounds differ."""

    rates: Constant[LearningRates]
    max_age: int  # Generations after which the deme counts as stagnated, even if it still improves.
    incumbent_value: float
    free_genes: Constant[np.ndarray]
    bounds: Constant[GeneBounds]
    units: Constant[np.ndarray]
    margin: Constant[np.ndarray]
    min_std_devs: Constant[np.ndarray]  # Lower limits that keep integer genes able to change.
    weights: Constant[np.ndarray]  # By rank; negative for the worse half.
    mean: np.ndarray
    std_devs: np.ndarray  # Signed: the sign flips whenever the mean is reflected.
    correlation: np.ndarray  # Upper triangle only.
    cholesky_factor: np.ndarray  # Upper triangular factor of `correlation`.
    step_path: np.ndarray  # Evolution path of the step size.
    path: np.ndarray  # Evolution path of the covariance.
    steps: PerBatch[np.ndarray]  # Each candidate's offset from the mean, in standard deviations.
    squared_norms: PerBatch[np.ndarray]  # Squared Mahalanobis norm of each row of `steps`.
    ranked_rows: np.ndarray  # Best first. Each sort starts from the previous ranking.
    recent_best_values: np.ndarray  # The best value of each recent generation.
    scalars: np.ndarray
    scratch: Scratch[np.ndarray]  # Three rows of max(gene count, candidate count) + 3 entries.


@compile_internal_kernel
def ask(deme: DemeState, state: CMAESState) -> int:
    if deme.counters[POPULATION_CHANGED]:
        _recenter_on_best(deme, state)
    gene_count, normals = len(state.mean), state.scratch[0]
    for row in range(len(state.steps)):
        step = state.steps[row]
        for _ in range(_MAX_SAMPLING_ATTEMPTS):
            state.squared_norms[row] = _draw_normals(
                normals if len(state.cholesky_factor) else step, gene_count, deme.rng
            )
            for gene in range(len(state.cholesky_factor)):
                step[gene] = 0.0
            add_weighted_rows(step, np.int64(0), normals, state.cholesky_factor, len(state.cholesky_factor))
            if not _leaves_linear_region(state, step):
                break
    for start in range(0, gene_count, GENE_BLOCK_SIZE):
        _write_candidates(
            deme.candidates.view(np.float64), state, U(start), U(min(start + GENE_BLOCK_SIZE, gene_count))
        )
    return len(state.steps)


@compile_internal_kernel(inline="always")
def _draw_normals(normals: np.ndarray, count: int, rng: np.ndarray) -> float:
    """Write `count` standard normals, four per random word, and return their sum of squares."""
    rng_state, squared_norm = load_rng_state(rng), 0.0
    for index in range(0, count - 3, 4):
        word, rng_state = draw_word(rng_state)
        a, b = _look_up_normal(word, 0), _look_up_normal(word, 1)
        c, d = _look_up_normal(word, 2), _look_up_normal(word, 3)
        normals[U(index)], normals[U(index + 1)], normals[U(index + 2)], normals[U(index + 3)] = a, b, c, d
        squared_norm += (a * a + b * b) + (c * c + d * d)
    word, rng_state = draw_word(rng_state)
    for quarter_index in range(count % 4):
        a = normals[U(count - 1 - quarter_index)] = _look_up_normal(word, quarter_index)
        squared_norm += a * a
    store_rng_state(rng_state, rng)
    return squared_norm


@compile_internal_kernel(inline="always")
def _look_up_normal(word: np.uint64, quarter_index: int) -> float:
    return np.float64(NORMAL_QUANTILES[(word >> U(16 * quarter_index)) & U(4095)])


@compile_internal_kernel(inline="always")
def _write_candidates(candidates: np.ndarray, state: CMAESState, start: np.uint64, end: np.uint64) -> None:
    """Write the free genes from `start` up to `end` of every candidate."""
    mean, std_devs, margin, (low, high, gene_types) = state.mean, state.std_devs, state.margin, state.bounds
    has_no_fixed_gene = len(mean) == candidates.shape[1]
    for row in range(len(state.steps)):
        step, values = state.steps[row], candidates[row] if has_no_fixed_gene else state.scratch[1]
        for gene in range(start, end):
            value = _map_into_bounds(mean[gene] + std_devs[gene] * step[gene], low[gene], high[gene], margin[gene])
            values[gene] = value if gene_types[gene] == REAL else np.rint(value) + 0.0
        for gene in range(end if has_no_fixed_gene else start, end):
            candidates[row, U(state.free_genes[gene])] = values[gene]


@compile_internal_kernel(inline="always")
def _leaves_linear_region(state: CMAESState, step: np.ndarray) -> bool:
    """Return whether `step` leaves the linear region of a real gene whose mean is inside that region.

    The nonlinear map distorts the landscape and biases the correlations. A step may enter a quarter of the margin,
    because otherwise the distribution could collapse before it reaches an optimum on the bound.
    """
    (low, high, gene_types), violation_count = state.bounds, 0
    for gene in range(len(state.cholesky_factor)):
        mean, margin, displacement = state.mean[gene], state.margin[gene], state.std_devs[gene] * step[gene]
        clearance = (mean - low[gene] if displacement < 0.0 else high[gene] - mean) - margin
        violation_count += (
            (clearance > 0.0) & (abs(displacement) > clearance + 0.25 * margin) & (gene_types[gene] == REAL)
        )
    return violation_count > 0


@compile_internal_kernel(forceinline=True)
def _reflect_position(position: float, left: float, right: float) -> float:
    position = 2.0 * left - position if position < left else position
    return 2.0 * right - position if position > right else position


@compile_internal_kernel(forceinline=True)
def _map_into_bounds(position: float, low: float, high: float, margin: float) -> float:
    position = _reflect_position(position, low - margin, high + margin)
    lower_excess, upper_excess = max(low + margin - position, 0.0), max(position - (high - margin), 0.0)
    correction = (lower_excess - upper_excess) * ((lower_excess + upper_excess) / (4.0 * margin))
    return min(max(position + correction, low), high)


@compile_internal_kernel(forceinline=True)
def _invert_bound_map(value: float, low: float, high: float, margin: float) -> float:
    """Return the position between the reflection points that `_map_into_bounds` maps to `value`."""
    if value < low + margin:
        return low - margin + 2.0 * math.sqrt(margin * (value - low))
    if value > high - margin:
        return high + margin - 2.0 * math.sqrt(margin * (high - value))
    return value


@compile_internal_kernel(inline="always")
def _recenter_on_best(deme: DemeState, state: CMAESState) -> None:
    """Move the mean to the best initial individual, or to an immigrant that is better than the deme's best."""
    deme.counters[POPULATION_CHANGED] = 0
    best_index = 0
    for row in range(len(deme.scores)):
        if is_better(deme.scores, row, deme.scores, best_index):
            best_index = row
    is_first_generation = deme.counters[GENERATION] == 0
    if not (is_first_generation or is_better(deme.scores, best_index, deme.best_score, np.int64(0))):
        return
    genome, (low, high, gene_types), squared_distance = deme.genomes.view(np.float64)[best_index], state.bounds, 0.0
    for gene in range(len(state.mean)):
        position = genome[state.free_genes[gene]]
        if gene_types[gene] == REAL:
            position = _invert_bound_map(position, low[gene], high[gene], state.margin[gene])
        squared_distance += min(((position - state.mean[gene]) / state.std_devs[gene]) ** 2, 1e200)
        state.mean[gene] = position
    scale_factor = math.sqrt(squared_distance / len(state.mean)) / _MAX_IMMIGRANT_DISTANCE
    if scale_factor > 1.0 and not is_first_generation:
        _scale_std_devs(state, scale_factor)
        state.scalars[AGE] = 0.0


@compile_internal_kernel
def _scale_std_devs(state: CMAESState, scale_factor: float) -> None:
    low, high, std_devs = state.bounds.low, state.bounds.high, state.std_devs
    for gene in range(len(std_devs)):
        max_std_dev = MAX_SPREAD_FRACTION * (high[gene] - low[gene] + 2.0 * state.margin[gene])
        std_dev = max(min(abs(std_devs[gene]) * scale_factor, max_std_dev), state.min_std_devs[gene])
        std_devs[gene] = math.copysign(std_dev, std_devs[gene])


def inject_candidates(state: CMAESState, candidates: np.ndarray, rows: list[int]) -> None:
    """Derive the steps of candidates that `ask` did not sample. A long step is shortened, as in Hansen (2011)."""
    (low, high, gene_types), positions = state.bounds, candidates[rows][:, state.free_genes]
    is_nonlinear = (gene_types == REAL) & ((positions < low + state.margin) | (positions > high - state.margin))
    for row, gene in zip(*np.nonzero(is_nonlinear), strict=True):
        positions[row, gene] = _invert_bound_map.py_func(
            positions[row, gene], low[gene], high[gene], state.margin[gene]
        )
    with np.errstate(over="ignore"):
        steps = np.clip((positions - state.mean) / state.std_devs, -1e100, 1e100)
    whitened = np.linalg.solve(np.triu(state.cholesky_factor).T, steps.T).T if len(state.cholesky_factor) else steps
    gene_count, norms = len(state.mean), np.maximum(np.linalg.norm(whitened, axis=1), 1e-100)
    clipped_norms = np.minimum(norms, math.sqrt(gene_count) + 2 * gene_count / (gene_count + 2))
    state.steps[rows], state.squared_norms[rows] = steps * (clipped_norms / norms)[:, None], clipped_norms**2


@compile_internal_kernel
def tell(deme: DemeState, state: CMAESState) -> bool:
    accept_candidates(deme)
    rates, scores, ranked_rows, gene_count = state.rates, deme.scores, state.ranked_rows, len(state.mean)
    mean_shift, row_weights, size = state.scratch[0][:gene_count], state.scratch[1], len(ranked_rows)
    _sort_rows(scores, ranked_rows)
    for rank in range(size):
        row_weights[ranked_rows[rank]] = max(state.weights[rank], 0.0)
    for gene in range(gene_count):
        mean_shift[gene] = 0.0
    add_weighted_rows(mean_shift, np.int64(0), row_weights, state.steps, size)

    whitened = state.scratch[2][:gene_count]
    for gene in range(gene_count):
        whitened[gene] = mean_shift[gene]
    whiten_vector(state.cholesky_factor, whitened)
    normalizer, squared_norm = math.sqrt(rates.step_path * (2.0 - rates.step_path) * rates.effective_parent_count), 0.0
    for gene in range(gene_count):
        state.step_path[gene] += normalizer * whitened[gene] - rates.step_path * state.step_path[gene]
        squared_norm += state.step_path[gene] ** 2
    # The path starts at zero, so its expected norm is smaller in early generations.
    variance_correction = 1.0 - (1.0 - rates.step_path) ** (2.0 * (deme.counters[GENERATION] + 1))
    norm_excess = math.sqrt(squared_norm) / rates.expected_norm - math.sqrt(variance_correction)
    # h_sigma in Hansen (2016): do not extend the covariance path while the step size is far too small.
    should_update_path = squared_norm < variance_correction * gene_count * (2.0 + 4.0 / (gene_count + 1))
    normalizer = math.sqrt(rates.path * (2.0 - rates.path) * rates.effective_parent_count) * should_update_path
    for gene in range(gene_count):
        state.path[gene] += normalizer * mean_shift[gene] - rates.path * state.path[gene]
        position = state.mean[gene] + state.std_devs[gene] * mean_shift[gene]
        margin = state.margin[gene]
        state.mean[gene] = _reflect_position(
            position, state.bounds.low[gene] - margin, state.bounds.high[gene] + margin
        )
        state.std_devs[gene] *= 1.0 if state.mean[gene] == position else -1.0

    _update_covariance(state, deme.counters[GENERATION])
    log_scale_factor = min(norm_excess * rates.step_path / rates.step_damping, 1.0)
    if not is_better(scores, ranked_rows[0], scores, ranked_rows[(3 * size) // 4]):
        log_scale_factor += 0.2  # Flat fitness: increase the step size to leave the plateau.
    _scale_std_devs(state, math.exp(log_scale_factor))
    deme.counters[CONVERGENCE_STATUS] = _get_convergence_status(deme, state)
    return True


@compile_internal_kernel(inline="always")
def _sort_rows(scores: np.ndarray, ranked_rows: np.ndarray) -> None:
    """Sort `ranked_rows` from best to worst score with Shell sort."""
    gap = len(ranked_rows)
    while gap > 1:
        gap = gap // 3 + 1 if gap > 16 else 1
        for unsorted_index in range(gap, len(ranked_rows)):
            row, index = ranked_rows[unsorted_index], unsorted_index
            while index >= gap and is_better(scores, row, scores, ranked_rows[U(index - gap)]):
                ranked_rows[U(index)] = ranked_rows[U(index - gap)]
                index -= gap
            ranked_rows[U(index)] = row


@compile_internal_kernel(inline="always")
def _update_covariance(state: CMAESState, generation: int) -> None:
    """Increase the variance along the evolution path and the better steps, and decrease it along the worse steps."""
    rates, steps, path, correlation = state.rates, state.steps, state.path, state.correlation
    size, gene_count = steps.shape
    scale_changes, weights, coefficients = state.scratch[0], state.scratch[1], state.scratch[2]
    weight_sum = 0.0
    for rank in range(size):
        row, weight = state.ranked_rows[rank], state.weights[rank]
        # Normalise a step with a negative weight, so that a long step cannot make a variance negative.
        weights[row] = weight if weight > 0.0 else weight * gene_count / state.squared_norms[row]
        weight_sum += weight

    for gene in range(gene_count):
        scale_changes[gene] = -weight_sum
    for row in range(size):
        weight, step = weights[row], steps[row]
        for gene in range(gene_count):
            scale_changes[gene] += weight * step[gene] * step[gene]
    half_damping = 0.5 * state.scalars[DIAGONAL_DAMPING]
    for gene in range(gene_count):
        gradient = rates.diagonal_rank_one * (path[gene] ** 2 - 1.0) + rates.diagonal_rank_mu * scale_changes[gene]
        # Second-order approximation of exp, which is also always positive.
        scale_changes[gene] = 1.0 + half_damping * gradient * (1.0 + 0.5 * half_damping * gradient)
        state.std_devs[gene] *= scale_changes[gene]

    decay = 1.0 - rates.rank_one - rates.rank_mu * weight_sum
    for gene in range(len(correlation)):
        matrix_row, rank_one_term = correlation[gene], rates.rank_one * path[gene]
        for column in range(U(gene), U(gene_count)):
            matrix_row[column] = decay * matrix_row[column] + rank_one_term * path[column]
        for row in range(size):
            coefficients[row] = rates.rank_mu * weights[row] * steps[row, gene]
        add_weighted_rows(matrix_row, gene, coefficients, steps, size)
        std_dev = math.sqrt(max(matrix_row[gene], 1e-4))
        state.std_devs[gene] *= std_dev
        scale_changes[gene] = 1.0 / std_dev
    for gene in range(len(correlation)):
        matrix_row, inverse_std_dev = correlation[gene], scale_changes[gene]
        for column in range(U(gene), U(gene_count)):
            matrix_row[column] *= inverse_std_dev * scale_changes[column]
        matrix_row[gene] = 1.0
        path[gene] *= inverse_std_dev
    if len(correlation) and generation % rates.factorization_interval == 0:
        _factorize_correlation(state)


@compile_internal_kernel(inline="always")
def _factorize_correlation(state: CMAESState) -> None:
    correlation, shrinkage = state.correlation, 1e-15
    while not factorize_cholesky(correlation, state.cholesky_factor, state.scratch[0]):
        shrinkage *= 10.0
        for gene in range(len(correlation)):
            for column in range(gene + 1, len(correlation)):
                correlation[gene, column] = correlation[gene, column] * (1.0 - shrinkage) if shrinkage < 0.5 else 0.0
    # Per-gene scaling is harmful under strong correlations, so damp the diagonal update by the smallest pivot.
    min_pivot = 1.0
    for gene in range(len(correlation)):
        min_pivot = min(min_pivot, state.cholesky_factor[gene, gene])
    state.scalars[DIAGONAL_DAMPING] = 1.0 / (2.0 / min_pivot**2 - 1.0)


@compile_internal_kernel(inline="always")
def _get_convergence_status(deme: DemeState, state: CMAESState) -> int:
    counters = deme.counters
    scores = deme.scores
    ranked_rows = state.ranked_rows
    scalars = state.scalars
    recent_best_values = state.recent_best_values
    column = 0 if scores[ranked_rows[0], 0] > 0.0 else 1
    median = scores[ranked_rows[len(ranked_rows) // 2], 1]
    # A better median also counts as progress, because the best value may come from an outlier.
    if median < scalars[BEST_MEDIAN] and not is_close(median, scalars[BEST_MEDIAN]):
        scalars[BEST_MEDIAN], counters[LAST_PROGRESS_GENERATION] = median, counters[GENERATION] + 1
    min_value = max_value = scores[ranked_rows[0], column]
    recent_best_values[counters[GENERATION] % len(recent_best_values)] = min_value
    for value in recent_best_values:
        min_value, max_value = min(min_value, value), max(max_value, value)
    scalars[AGE] += 1.0

    max_width, has_integer_gene = 0.0, False  # A width is a real gene's standard deviation / its resolution.
    for gene in range(len(state.mean)):
        if state.bounds.gene_types[gene] != REAL:
            has_integer_gene = True
        elif max_width <= _FLAT_REGION_WIDTH:
            gene_resolution = compute_resolution(state.mean[gene], state.units[gene]) + 1e-290
            max_width = max(max_width, abs(state.std_devs[gene]) / gene_resolution)
    if not has_integer_gene and (
        max_width < 1e-3 or (max_width < _FLAT_REGION_WIDTH and is_close(min_value, max_value))
    ):
        return CONVERGED
    has_stagnated = (
        is_range_negligible(min_value, max_value, state.incumbent_value if column else np.inf) or 0.0 < max_width < 1.0
    )
    return STAGNATED if has_stagnated or scalars[AGE] > state.max_age else ACTIVE
