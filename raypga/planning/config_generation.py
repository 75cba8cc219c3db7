"""Generate the parallel configurations of a round that are compatible with the user's model."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from raypga import theory
from raypga.errors import UsageError
from raypga.models.islands import Islands
from raypga.planning import parameters
from raypga.planning.configurations import ParallelConfig
from raypga.planning.formulas import AnalyticOptima, compute_analytic_optima
from raypga.planning.plan import Costs
from raypga.planning.requirements import RoundRequirements
from raypga.planning.time_model import estimate_straggler_factor, find_best_worker_count, generate_geometric_counts

_MAX_DEMES_WITH_REMOTE_EVALUATION = 3
_MAX_DEFAULT_DEME_COUNT = 1024


def generate_single_deme_configs(
    requirements: RoundRequirements, size: int, max_workers: int, costs: Costs
) -> Iterator[ParallelConfig]:
    """Yield the serial configuration, then the master-worker one."""
    workload = requirements.workload
    yield ParallelConfig(workload.estimate_serial_seconds(size, costs), 1, 1, size, workload)
    if max_workers > 1:
        worker_count, seconds = find_best_worker_count(workload, size, max_workers, costs)
        yield ParallelConfig(seconds, 1, worker_count, size, workload, uses_remote_evaluation=True)


def generate_island_configs(
    requirements: RoundRequirements, user_model: Islands, max_workers: int, costs: Costs
) -> Iterator[ParallelConfig]:
    """Yield the island configurations that keep every argument that `user_model` specifies.

    Unless it specifies `demes`, the analytic optima bound the search, and their rounded values are candidates.
    """
    optima = None if user_model.demes else compute_analytic_optima(requirements, max_workers, costs)
    for deme_count, degree in generate_topologies(user_model, max_workers, optima):
        if deme_count == 1:
            size = user_model.mean_deme_size or requirements.population_size
            for config in generate_single_deme_configs(requirements, size, max_workers, costs):
                yield config._replace(epoch_count=user_model.epochs or 1, epoch_length=user_model.epoch or "converged")
            continue
        for config in (
            *_generate_converged_epoch_configs(requirements, user_model, deme_count, degree, optima),
            *_generate_fixed_epoch_configs(requirements, user_model, deme_count, degree),
        ):
            if not degree or config.deme_size * (user_model.migration_rate or 1 / (degree + 1)) >= 1 - 1e-9:
                placements = config.generate_placements(max_workers, costs)
                # A few demes that share workers overlap their idle times. Sizing for `quality` excludes this.
                can_share_workers = (
                    deme_count <= _MAX_DEMES_WITH_REMOTE_EVALUATION
                    and requirements.evaluation_budget is not None
                    and config.epoch_length != "converged"
                )
                yield from placements if can_share_workers else [next(placements)]


def _bound_counts(counts: Iterable[int], optimum: float, min_count: int = 1) -> list[int]:
    """Clip `counts` to `optimum`, rounded up, and add its rounded value if that is within their range."""
    counts = {min(count, max(min_count, math.ceil(optimum))) for count in counts}
    return sorted(counts | {min(max(min_count, round(optimum)), max(counts))})


def generate_topologies(
    user_model: Islands, max_workers: int, optima: AnalyticOptima | None
) -> Iterator[tuple[int, int]]:
    """Yield pairs of deme count and degree. `optima` is None if `user_model` specifies `demes`."""
    deme_counts = (
        _bound_counts(generate_geometric_counts(max_workers), optima.deme_count) if optima else [user_model.demes or 1]
    )
    if user_model.topology is None and user_model.degree is None:
        for deme_count in deme_counts:
            max_degree = min(deme_count - 1, int(1 / (user_model.migration_rate or 1e-9) + 1e-9) - 1)
            if deme_count > 1 and max_degree < 1:
                raise UsageError(
                    f"migration_rate={user_model.migration_rate} would replace more than half of a deme. "
                    "Use migration_rate <= 0.5."
                )
            if user_model.deme_size:
                max_degree = min(max_degree, user_model.min_deme_size - 1)
            degrees = {min(max_degree, degree) for degree in (1, 2, 3, 7, 15, 31, 63)}
            yield from (
                (deme_count, degree)
                for degree in (_bound_counts(degrees, optima.degree) if optima else sorted(degrees))
            )
        return
    if user_model.demes:
        yield user_model.demes, user_model.in_degree
        return
    # If the topology allows none of `deme_counts`, use the smallest count that it allows.
    first_error, has_valid_count = None, False
    larger_counts = range(deme_counts[-1] + 1, _MAX_DEFAULT_DEME_COUNT + 1)
    for deme_count in (*deme_counts[:0:-1], *larger_counts):
        if has_valid_count and deme_count > deme_counts[-1]:
            return
        try:
            yield deme_count, replace(user_model, demes=deme_count).in_degree
            has_valid_count = True
        except UsageError as error:
            first_error = first_error or error
    if first_error and not has_valid_count:
        raise first_error


def _requires_converged_epochs(user_model: Islands, degree: int) -> bool:
    return user_model.epoch == "converged" or (user_model.epoch is None and bool(user_model.epochs or not degree))


def _generate_converged_epoch_configs(
    requirements: RoundRequirements, user_model: Islands, deme_count: int, degree: int, optima: AnalyticOptima | None
) -> Iterator[ParallelConfig]:
    """Yield the papers' configurations, in which each epoch lasts until the demes have converged."""
    can_fully_converge = requirements.workload.can_fully_converge
    # A deme with mutation only stagnates, and each epoch would wait for its stagnation limit.
    is_allowed = user_model.epoch is None and can_fully_converge and not user_model.has_fixed_size
    if not (is_allowed or _requires_converged_epochs(user_model, degree)):
        return
    max_epochs = math.ceil(theory.max_epochs(demes=deme_count, degree=degree)) if degree else 1
    epoch_counts = [user_model.epochs] if user_model.epochs else generate_geometric_counts(max_epochs)[bool(degree) :]
    if optima and not user_model.epochs:
        epoch_counts = _bound_counts(epoch_counts, optima.epoch_count, 2)
    straggler_factor = estimate_straggler_factor(deme_count, parameters.CONVERGENCE_SPREAD)
    for epoch_count in epoch_counts[-1:] if user_model.has_fixed_size else epoch_counts:
        # Later epochs are short, and most of their candidates are duplicates that need no evaluation.
        generation_factor = (
            1 + parameters.GENERATIONS_PER_EPOCH_DOUBLING * math.log2(epoch_count)
            if can_fully_converge
            else (1 + epoch_count) / 2
        )
        workload = requirements.workload.divide_among_demes(deme_count, generation_factor)
        size = _compute_deme_size(requirements, user_model, deme_count, degree, epoch_count)
        yield ParallelConfig(0, deme_count, 1, size, workload, degree, epoch_count, straggler_factor=straggler_factor)


def _generate_fixed_epoch_configs(
    requirements: RoundRequirements, user_model: Islands, deme_count: int, degree: int
) -> Iterator[ParallelConfig]:
    """Yield configurations that migrate before convergence. Shorter epochs approximate one population better."""
    if _requires_converged_epochs(user_model, degree):
        return
    workload, g = requirements.workload, requirements.workload.generation_count
    fractions: tuple[float, ...] = parameters.EPOCH_LENGTH_FRACTIONS
    if user_model.has_fixed_size and not workload.can_fully_converge:
        fractions += (2 / 3, 1)  # These demes continue until the run stops, so an epoch may be as long as g.
    lengths = [int(user_model.epoch)] if user_model.epoch else sorted({max(1, round(g * item)) for item in fractions})
    delay = parameters.ISOLATION_DELAY * (1.0 if workload.can_fully_converge else parameters.STAGNATION_DELAY_FRACTION)
    for length in lengths:
        isolation = min(0.5, length / g) * math.log2(deme_count) * math.sqrt(deme_count / degree) if degree else 0.0
        generation_factor = user_model.epochs * length / g if user_model.epochs else 1 + delay * isolation
        epoch_count = user_model.epochs or math.ceil(g * generation_factor / length)
        size = _compute_deme_size(requirements, user_model, deme_count, degree, epoch_count)
        spread = 0.0
        if workload.evaluation_count < workload.batch_count:  # The number of new candidates varies between demes.
            spread = parameters.EPOCH_SAMPLING_SPREAD / math.sqrt(length * size * workload.batch_count / g)
            spread += parameters.EPOCH_DRIFT_SPREAD * min(1.0, length / g)
        yield ParallelConfig(
            0,
            deme_count,
            1,
            size,
            workload.divide_among_demes(deme_count, generation_factor),
            degree,
            epoch_count,
            length,
            straggler_factor=estimate_straggler_factor(deme_count, spread),
        )


def _compute_deme_size(
    requirements: RoundRequirements, user_model: Islands, deme_count: int, degree: int, epoch_count: int
) -> int:
    """Return Eq 17's size, rounded up to an even number of at least n / r that gives each neighbour one migrant."""
    if user_model.deme_size:
        return user_model.mean_deme_size
    effective_deme_count: float = 1
    if degree and requirements.is_divisible:
        effective_deme_count = min(deme_count, theory.effective_size(n_d=1, degree=degree, epochs=epoch_count))
    rate = user_model.migration_rate
    min_size_for_migration = math.ceil(1 / rate - 1e-9) if rate else degree + 1
    size = max(
        math.ceil(requirements.population_size / effective_deme_count),
        requirements.min_deme_size,
        min_size_for_migration,
    )
    return size + size % 2
