"""Cooperating islands: unlike algorithms run at the same time, and exchange their best solutions.

Every deme of such a round gets the same number of evaluations, and a population that converges within them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from raypga.algorithms.base import Algorithm
from raypga.algorithms.profile import AlgorithmProfile
from raypga.models.islands import Islands
from raypga.planning import parameters
from raypga.planning.configurations import ParallelConfig
from raypga.planning.formulas import compute_analytic_optima
from raypga.planning.plan import Costs, Round, RoundSummary
from raypga.planning.priorities import RoundOutcome
from raypga.planning.requirements import RoundRequirements
from raypga.planning.time_model import estimate_exchange_seconds, generate_geometric_counts

_FIXED_EPOCH_COUNT, _MAX_EPOCH_COUNT = 16, 64
_EXCHANGES_PER_EPOCH = 10  # An epoch takes as long as this many exchanges.
_MAX_FULLY_CONNECTED_DEMES = 16
_CONVERGENCE_MARGIN = 1.3  # A deme's length, relative to its estimated evaluations.
_MAX_OVERRUN_FACTOR = 2  # A deme that has not converged may continue until this multiple of its length.
_MIN_POPULATION_FRACTION = 0.5  # Of the algorithm's initial size.


def is_cooperative_model(model: object) -> bool:
    """Whether `model` is `Islands` that specifies the demes, and at most their connections."""
    return (
        isinstance(model, Islands)
        and (model.demes or 0) > 1
        and model == Islands(model.demes, topology=model.topology, degree=model.degree)
    )


def create_cooperative_config(requirements: RoundRequirements, deme_count: int, costs: Costs | None) -> ParallelConfig:
    """Return a configuration that is not placed yet. Without `costs`, it is the same for any machine."""
    size, workload, progress = requirements.population_size, requirements.workload, requirements.progress
    assert progress is not None and requirements.min_deme_length is not None
    length = size * workload.evaluation_count / (deme_count if progress.profile.has_adjustable_length else 1)
    length, max_length = max(length, requirements.min_deme_length), (requirements.evaluation_budget or 1) / deme_count
    length = max(1.0, length if 2 * length <= max_length else max_length)
    factor = length / (size * workload.evaluation_count)
    workload = workload._replace(
        generation_count=factor * workload.generation_count,
        batch_count=factor * workload.batch_count,
        evaluation_count=factor * workload.evaluation_count,
    )
    epoch_count = _FIXED_EPOCH_COUNT
    if costs:
        epoch_seconds = _EXCHANGES_PER_EPOCH * estimate_exchange_seconds(costs, deme_count)
        epoch_count = min(math.ceil(workload.estimate_serial_seconds(size, costs) / epoch_seconds), _MAX_EPOCH_COUNT)
    return ParallelConfig(
        0,
        deme_count,
        1,
        size,
        workload,
        degree=len(_list_offsets(deme_count)),
        epoch_count=epoch_count,
        epoch_length=max(1, round(workload.generation_count / epoch_count)),
        inflation=progress.estimate_deme_inflation(deme_count),
        is_cooperative=True,
    )


def generate_cooperative_configs(
    requirements: RoundRequirements, max_workers: int, costs: Costs
) -> Iterator[ParallelConfig]:
    """Yield a configuration for each deme count up to r*, if the budget lets that many demes converge."""
    assert requirements.progress is not None
    profile, max_demes = requirements.progress.profile, compute_analytic_optima(requirements, max_workers, costs)[0]
    min_length = profile.estimate_evaluation_count(profile.initial_population_size)
    min_length *= parameters.MIN_RUN_LENGTH if profile.has_adjustable_length else 1
    max_count = min(max_workers, math.ceil(max_demes), (requirements.evaluation_budget or 0) / min_length)
    for deme_count in generate_geometric_counts(int(max_count))[1:]:
        yield next(create_cooperative_config(requirements, deme_count, costs).generate_placements(max_workers, costs))


def allocate_demes(shares: Mapping[Algorithm, float], first: Algorithm, deme_count: int) -> tuple[Algorithm, ...]:
    """Give `first` a deme, and divide the others in proportion to `shares` by the Sainte-Lague method.

    If that gives it every deme, the runner-up gets one, since an algorithm without a deme could never show a gain.
    """
    algorithms = [first]
    counts = dict.fromkeys(shares, 0) | {first: 1}
    while len(algorithms) < deme_count:
        algorithms.append(max(shares, key=lambda item: shares[item] / (2 * counts[item] + 1)))
        counts[algorithms[-1]] += 1
    if counts[first] == deme_count > 1 and (others := [item for item in shares if item != first]):
        algorithms[-1] = max(others, key=shares.__getitem__)
    return tuple(algorithms)


def select_deme_size(profile: AlgorithmProfile, length: float, can_grow_to: Callable[[int], bool]) -> int:
    """Return the largest population that is estimated to converge in `length` evaluations."""
    size = profile.initial_population_size
    if profile.is_local or profile.has_adjustable_length:
        return size
    size = max(profile.min_population_size, round(_MIN_POPULATION_FRACTION * size))
    while (larger := math.ceil(size * 2**0.25)) <= profile.max_population_size:
        is_convergent = _CONVERGENCE_MARGIN * profile.estimate_evaluation_count(larger) <= length
        is_initial_size_affordable = profile.estimate_evaluation_count(larger) <= length
        if not (
            (is_initial_size_affordable if larger <= profile.initial_population_size else is_convergent)
            and can_grow_to(larger)
        ):
            break
        size = larger
    return size


def create_cooperative_model(
    config: ParallelConfig,
    user_model: Islands | None,
    profiles: Sequence[AlgorithmProfile],
    sizes: Sequence[int],
    can_migrate: bool,
) -> Islands:
    """`profiles` and `sizes` are those of the demes."""
    offsets = _list_offsets(config.deme_count) if can_migrate else []
    topology = (
        "full" if len(offsets) == config.deme_count - 1 else "".join(f"+{item}" for item in offsets) or "isolated"
    )
    model = user_model or Islands()
    overrun_factor = 1 if all(profile.has_adjustable_length for profile in profiles) else _MAX_OVERRUN_FACTOR
    model = replace(
        model,
        demes=config.deme_count,
        deme_size=sizes[0] if len(set(sizes)) == 1 else sizes,
        topology=topology if model.topology is None and model.degree is None else model.topology,
        epochs=overrun_factor * config.epoch_count,
        epoch=config.epoch_length,
        emigrants="incumbent",
        migration_rate=0.0,
        replace="worst",
    )
    return replace(model, degree=model.in_degree)


def list_round_outcomes(
    item: Round, summary: RoundSummary, get_profile: Callable[[Algorithm], AlgorithmProfile]
) -> list[RoundOutcome]:
    """Return the round's outcome or, for a cooperative round, one for each algorithm with the best one last."""
    if not summary.deme_outcomes:
        size, (count, _, best_score, has_improved, _) = item.population_size, summary
        return [RoundOutcome(item.algorithms[0], size, count, best_score, has_improved)]
    outcomes = []
    for algorithm in dict.fromkeys(item.algorithms):
        indices = [index for index, other in enumerate(item.algorithms) if other == algorithm]
        counts, scores = zip(*(summary.deme_outcomes[index] for index in indices), strict=True)
        best_score = min(filter(None, scores), default=summary.best_score)
        count = sum(counts) if get_profile(algorithm).has_adjustable_length else max(counts)
        outcomes.append(RoundOutcome(algorithm, item.model.deme_sizes[indices[0]], max(1, count), best_score, False))
    outcomes.sort(key=lambda outcome: outcome.best_score, reverse=True)
    return [*outcomes[:-1], outcomes[-1]._replace(has_improved=summary.has_improved)]


def _list_offsets(deme_count: int) -> list[int]:
    """With offsets that are powers of two, a solution reaches every deme in a logarithmic number of epochs."""
    if deme_count <= _MAX_FULLY_CONNECTED_DEMES:
        return list(range(1, deme_count))
    return [2**power for power in range((deme_count - 1).bit_length())]
