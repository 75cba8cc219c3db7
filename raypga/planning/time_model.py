"""Predict the time of a round as one deme, as master-worker and as islands, and test whether Ray is beneficial."""

from __future__ import annotations

import math
from statistics import NormalDist, fmean
from typing import NamedTuple

from raypga.planning import parameters
from raypga.planning.plan import Costs

_STANDARD_NORMAL = NormalDist()


class Workload(NamedTuple):
    """The work of a deme from initialisation to convergence."""

    generation_count: float
    batch_count: float
    evaluation_count: float  # Per individual.
    t_own: float  # The algorithm's seconds per candidate.
    genome_bytes: int
    can_fully_converge: bool  # Whether the individuals end identical, as in a GA without mutation.
    batch_factor: float = 1.0  # This many of the `batch_count` batches are in fact one, as for a gradient.

    def estimate_seconds(self, costs: Costs) -> float:
        """Estimate the serial time per individual, without the fixed cost of a vectorised call."""
        return self.evaluation_count * costs.t_f + self.batch_count * self.t_own

    def estimate_serial_seconds(self, population_size: float, costs: Costs) -> float:
        """Estimate the time of a population in one process, where all its demes share each vectorised call."""
        return population_size * self.estimate_seconds(costs) + self.batch_count / self.batch_factor * costs.t_call

    def divide_among_demes(self, deme_count: int, generation_factor: float) -> Workload:
        """Return the workload of the same search in demes that take `generation_factor` times the generations.

        If `can_fully_converge`, the added generations need no evaluations, and a smaller deme has more duplicates.
        """
        evaluation_factor = generation_factor
        if self.can_fully_converge:
            evaluation_factor = min(generation_factor, deme_count**parameters.DIVIDED_EVALUATIONS_EXPONENT)
        return self._replace(
            generation_count=self.generation_count * generation_factor,
            batch_count=self.batch_count * generation_factor,
            evaluation_count=self.evaluation_count * evaluation_factor,
        )


def is_ray_beneficial(saved_seconds: float, startup_seconds: float, *, is_running: bool = False) -> bool:
    """Return whether `saved_seconds` justify starting Ray. A run in progress needs a margin to switch."""
    return saved_seconds > (parameters.RAY_SWITCH_MARGIN if is_running else 1.0) * startup_seconds


def estimate_local_startup_seconds(worker_count: int, core_count: int) -> float:
    """Estimate the time for Ray to start on this machine and for its workers to import numba."""
    return parameters.RAY_STARTUP_SECONDS + parameters.WORKER_STARTUP_SECONDS * math.ceil(worker_count / core_count)


def estimate_straggler_factor(count: int, spread: float) -> float:
    """Estimate the maximum of `count` durations relative to their mean. `spread` is their coefficient of variation."""
    return 1 + spread * _STANDARD_NORMAL.inv_cdf((count - 0.375) / (count + 0.25))  # Blom's approximation.


def get_log_deviation(spread: float) -> float:
    """Return the standard deviation of the logarithm of a log-normal duration, from its coefficient of variation."""
    return math.sqrt(math.log1p(spread**2))


def estimate_max_duration_factor(count: int, spread: float) -> float:
    """As `estimate_straggler_factor`, for the log-normal durations of single evaluations."""
    sigma = get_log_deviation(spread)
    quantile = estimate_straggler_factor(count, 1.0) - 1
    variance = 1 / (1 + 0.9 * math.log(count))  # Of the maximum of `count` standard normal values, within 10%.
    return math.exp(sigma * quantile + sigma**2 * (variance - 1) / 2)


def estimate_exchange_seconds(costs: Costs, worker_count: int, total_bytes: float = 0.0) -> float:
    """Estimate the time for one request to every worker and its response. The round trips overlap."""
    return costs.t_c + (worker_count - 1) * costs.t_message + total_bytes * costs.t_byte


def estimate_master_worker_seconds(workload: Workload, population_size: int, worker_count: int, costs: Costs) -> float:
    """Apply Cantu-Paz & Goldberg's Eq 1 to each batch, with the algorithm's time on the master added."""
    candidate_count = population_size * workload.batch_factor
    batch_size = candidate_count * workload.evaluation_count / workload.batch_count
    if workload.evaluation_count >= workload.batch_count:
        evaluations_per_worker = float(math.ceil(batch_size / worker_count - 1e-9))
    else:  # The batch size varies, so rounding up adds about half an evaluation on average.
        evaluations_per_worker = max(1.0, batch_size / worker_count + (worker_count - 1) / (2 * worker_count))
    evaluations_per_worker += estimate_max_duration_factor(worker_count, costs.t_f_spread) - 1
    evaluation_seconds = costs.t_call + evaluations_per_worker * costs.t_f * parameters.CHUNK_IMBALANCE_FACTOR
    exchange_seconds = estimate_exchange_seconds(
        costs, min(worker_count, math.ceil(batch_size)), 2 * batch_size * workload.genome_bytes
    )
    # The last candidates of a batch take a second round trip.
    batch_seconds = candidate_count * workload.t_own + evaluation_seconds + exchange_seconds + costs.t_c
    return workload.batch_count / workload.batch_factor * batch_seconds


def estimate_shared_worker_seconds(
    workload: Workload, deme_count: int, deme_size: int, epoch_count: int, worker_count: int, costs: Costs
) -> float:
    """Estimate the time of demes that share workers. While one deme waits for a batch, they evaluate another's."""

    def estimate_phase_seconds(batch_size_factor: float) -> float:
        phase = workload._replace(evaluation_count=workload.evaluation_count * batch_size_factor)
        batch_size = deme_size * phase.evaluation_count / workload.batch_count
        chunk_count = deme_count * workload.batch_count * min(worker_count, batch_size)
        busy_seconds = deme_count * deme_size * phase.evaluation_count * costs.t_f + chunk_count * (
            costs.t_c + costs.t_call
        )
        driver_seconds = chunk_count * costs.t_message + deme_count * deme_size * workload.batch_count * workload.t_own
        deme_seconds = estimate_master_worker_seconds(phase, deme_size, worker_count, costs)
        return max(deme_seconds, busy_seconds / worker_count, driver_seconds)

    # If only new candidates are evaluated, batches are full at first and nearly empty while a deme stagnates.
    factors = parameters.BATCH_SIZE_PHASE_FACTORS if workload.evaluation_count < workload.batch_count else (1.0,)
    migration_seconds = epoch_count * (costs.t_f + estimate_exchange_seconds(costs, worker_count))
    return fmean(map(estimate_phase_seconds, factors)) + migration_seconds


def estimate_island_seconds(
    workload: Workload,
    deme_count: int,
    deme_size: int,
    exchanged_fraction: float,
    exchange_count: float,
    worker_count: int,
    costs: Costs,
    straggler_factor: float = 1.0,
) -> float:
    """Apply Eq 18, with several demes per worker. The slowest worker takes `straggler_factor` times the mean.

    Migrants pass through the driver in one message per worker, so the degree adds bytes but no messages.
    Serializing them takes about one more round trip.
    """
    driver_seconds = exchange_count * deme_count * parameters.DRIVER_SECONDS_PER_DEME
    worker_count = min(worker_count, deme_count)
    if worker_count == 1:
        return workload.estimate_serial_seconds(deme_count * deme_size, costs) + driver_seconds
    migrant_bytes = 2 * deme_count * deme_size * exchanged_fraction * workload.genome_bytes
    demes_per_worker = math.ceil(deme_count / worker_count)
    compute_seconds = workload.estimate_serial_seconds(demes_per_worker * deme_size, costs) * straggler_factor
    exchange_seconds = estimate_exchange_seconds(costs, worker_count, migrant_bytes) + costs.t_c
    return compute_seconds + driver_seconds + exchange_count * exchange_seconds


def find_best_worker_count(
    workload: Workload, population_size: int, max_workers: int, costs: Costs
) -> tuple[int, float]:
    """Return the fastest worker count for master-worker evaluation, and its time. Eq 2 bounds the search."""
    batch_size = math.ceil(population_size * workload.batch_factor)
    analytic_optimum = math.sqrt(batch_size * costs.t_f / max(costs.t_message, 1e-9))
    max_count = max(1, min(max_workers, batch_size, math.ceil(2 * analytic_optimum)))
    # Use the smallest worker count that gives each number of evaluations per worker.
    counts = {math.ceil(batch_size / math.ceil(batch_size / count)) for count in generate_geometric_counts(max_count)}
    seconds, worker_count = min(
        (estimate_master_worker_seconds(workload, population_size, count, costs), count)
        for count in counts | {max_count}
    )
    return worker_count, seconds


def generate_geometric_counts(max_count: int) -> list[int]:
    """Return counts from 1 to `max_count`: every integer up to 16, then steps of 19%."""
    counts = list(range(1, min(max_count, 16) + 1))
    while counts and counts[-1] < max_count:
        counts.append(min(max_count, math.ceil(counts[-1] * 2**0.25 - 1e-9)))
    return counts
