"""Select the fastest parallel configuration of a round."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from raypga.errors import UsageError
from raypga.models.base import Model
from raypga.models.islands import Islands
from raypga.models.master_slave import MasterSlave
from raypga.planning import parameters, time_model
from raypga.planning.config_generation import (
    generate_island_configs,
    generate_single_deme_configs,
)
from raypga.planning.configurations import ParallelConfig
from raypga.planning.cooperation import create_cooperative_config, generate_cooperative_configs
from raypga.planning.formulas import compute_analytic_optima, create_formula_model
from raypga.planning.plan import Costs
from raypga.planning.requirements import MIN_CACHED_EVALUATION_SECONDS, RoundRequirements

_CHEAP_REFERENCE_SECONDS = 3e-6
# Population sizes to evaluate, as multiples of the worker count.
_INDIVIDUALS_PER_WORKER = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2, 3, 4, 6, 8, 12, 24)
_MAX_VECTORIZED_SIZE = 2**16


class ConfigSelection(NamedTuple):
    requirements: RoundRequirements
    model: Model
    config: ParallelConfig  # The fastest placement on Ray.
    inline_seconds: float
    alternatives: Sequence[ParallelConfig] = ()

    def should_use_ray(self, horizon_seconds: float, startup_seconds: float) -> bool:
        """Return whether the round should run on Ray, given `horizon_seconds` of remaining inline work."""
        saved_seconds = horizon_seconds * (1 - self.config.seconds / self.inline_seconds)
        return self.config.worker_count > 1 and (
            not startup_seconds or time_model.is_ray_beneficial(saved_seconds, startup_seconds)
        )


def select_default_config(
    requirements: RoundRequirements, max_workers: int, costs: Costs, horizon_seconds: float, startup_seconds: float
) -> ConfigSelection:
    """Select one deme, unless a parallel configuration saves more than `startup_seconds`."""
    requirements = _fill_batch(requirements, costs)
    serial, *master_worker = _generate_inflated_configs(
        generate_single_deme_configs(requirements, requirements.population_size, max_workers, costs), requirements
    )
    configs = master_worker
    if master_worker and horizon_seconds > startup_seconds:
        enlarged, configs = _enlarge_population(requirements, max_workers, costs)
        best = configs[0]
        inline_seconds = serial.seconds_per_evaluation * serial.inflation * best.evaluation_count / best.inflation
        selection = ConfigSelection(
            enlarged,
            best.create_default_model(),
            best,
            inline_seconds,
            _select_alternatives(configs, best),
        )
        if selection.should_use_ray(horizon_seconds, startup_seconds):
            return selection
        configs = configs if enlarged == requirements else master_worker
    remote_configs = [
        config._replace(seconds=config.seconds + startup_seconds) for config in configs if config.worker_count > 1
    ]
    return ConfigSelection(
        requirements,
        serial.create_default_model(),
        min([serial, *master_worker]),
        serial.seconds,
        _select_alternatives(remote_configs, serial),
    )


def select_island_config(
    requirements: RoundRequirements, user_model: Islands, is_open_ended: bool, max_workers: int, costs: Costs
) -> ConfigSelection:
    """Select the arguments that `user_model` leaves unspecified."""
    # If `demes` is specified, the worker count and the message costs affect only the placement.
    # The time of a cheap fitness varies severalfold between pilots, so it must not decide the answer either.
    reference_t_f = costs.t_f if costs.t_f >= MIN_CACHED_EVALUATION_SECONDS else _CHEAP_REFERENCE_SECONDS
    reference_cluster = (user_model.demes, Costs(reference_t_f)) if user_model.demes else (max_workers, costs)
    configs = sorted(generate_island_configs(requirements, user_model, *reference_cluster))
    if not configs:
        raise UsageError(f"{user_model!r} sends no migrant. Increase deme_size or migration_rate.")
    best = configs[0]
    remote, inline = (min(best.generate_placements(count, costs)) for count in (max_workers, 1))
    remote = next(_generate_inflated_configs([remote], requirements))
    alternatives = (
        _select_alternatives(list(_generate_inflated_configs(configs, requirements)), remote)
        if max_workers >= best.deme_count > 1
        else ()
    )
    model = best.resolve_islands(user_model, is_open_ended)
    return ConfigSelection(requirements, model, remote, inline.seconds, alternatives)


def select_cooperative_config(
    requirements: RoundRequirements, user_model: Islands, max_workers: int, costs: Costs
) -> ConfigSelection:
    """The worker count and the costs affect only the placement."""
    config = create_cooperative_config(requirements, user_model.demes or 1, None)
    remote, inline = (min(config.generate_placements(count, costs)) for count in (max_workers, 1))
    return ConfigSelection(requirements, user_model, remote, inline.seconds)


def select_formula_config(
    requirements: RoundRequirements, user_model: Islands | None, is_open_ended: bool, max_workers: int, costs: Costs
) -> ConfigSelection:
    """Take the arguments that `user_model` leaves unspecified from the closed forms, with no search."""
    model = create_formula_model(compute_analytic_optima(requirements, max_workers, costs), max_workers, user_model)
    selection = select_island_config(requirements, model, is_open_ended, max_workers, costs)
    return selection._replace(alternatives=())


def select_model_config(
    requirements: RoundRequirements, resolve_model: Callable[[int], Model], max_workers: int, costs: Costs
) -> ConfigSelection:
    """Select a configuration of a model other than `Islands`. `resolve_model` takes a worker count."""
    workload = requirements.workload

    def select_placement(model: Model, max_workers: int) -> ParallelConfig:
        sizes = model.deme_sizes
        exchange_count = workload.generation_count * model.exchanges_per_generation
        seconds = time_model.estimate_island_seconds(
            workload, len(sizes), max(sizes), model.exchanged_fraction, exchange_count, max_workers, costs
        )
        config = ParallelConfig(seconds, len(sizes), min(max_workers, len(sizes)), max(sizes), workload)
        if max_workers <= len(sizes):
            return config
        worker_count, seconds = time_model.find_best_worker_count(workload, sum(sizes), max_workers, costs)
        if isinstance(model, MasterSlave):  # The user requested workers, so use two even if one is faster.
            worker_count = max(worker_count, 2)
            seconds = time_model.estimate_master_worker_seconds(workload, sizes[0], worker_count, costs)
        remote_config = config._replace(seconds=seconds, worker_count=worker_count, uses_remote_evaluation=True)
        return remote_config if isinstance(model, MasterSlave) else min(config, remote_config)

    model = min(
        map(resolve_model, time_model.generate_geometric_counts(max_workers)),
        key=lambda model: select_placement(model, min(max_workers, len(model.deme_sizes))).seconds,
    )
    return ConfigSelection(
        requirements, model, select_placement(model, max_workers), select_placement(model, 1).seconds
    )


def _generate_inflated_configs(
    configs: Iterable[ParallelConfig], requirements: RoundRequirements
) -> Iterator[ParallelConfig]:
    """Set the inflation of configurations that match the quality of one population of the required size."""
    size, progress = requirements.population_size, requirements.progress
    factor = (
        (progress.estimate_batch_inflation(size) if progress else 1.0) / size / requirements.workload.evaluation_count
    )
    return (config._replace(inflation=factor * config.evaluation_count) for config in configs)


def _estimate_cost(config: ParallelConfig) -> tuple[float, float]:
    return config.seconds_per_evaluation, config.inflation


def _rank_configs(requirements: RoundRequirements, max_workers: int, costs: Costs) -> list[ParallelConfig]:
    """Order the configurations that match the required population by time."""
    if requirements.is_divisible:
        configs = generate_island_configs(requirements, Islands(), max_workers, costs)
    else:
        configs = generate_single_deme_configs(requirements, requirements.population_size, max_workers, costs)
    return sorted(_generate_inflated_configs(configs, requirements))


def _fill_batch(requirements: RoundRequirements, costs: Costs) -> RoundRequirements:
    """Enlarge the population while sharing the fixed cost of a vectorised call shortens the time to equal quality."""
    progress, min_size = requirements.progress, requirements.population_size
    if not (progress and requirements.should_fill_calls):
        return requirements
    sizes = [min_size]
    while 2 * sizes[-1] <= min(requirements.max_population_size, _MAX_VECTORIZED_SIZE):
        sizes.append(2 * sizes[-1])

    def estimate_cost(size: int) -> tuple[float, float]:
        seconds = requirements.workload.estimate_serial_seconds(size, costs)
        return seconds / size, progress.estimate_batch_inflation(size)

    size = progress.select_option(sizes, estimate_cost, parameters.SERIAL_QUALITY_WEIGHT)
    return requirements._replace(population_size=size)


def _enlarge_population(
    requirements: RoundRequirements, max_workers: int, costs: Costs
) -> tuple[RoundRequirements, list[ParallelConfig]]:
    """Return the population with the shortest time to equal quality, and its configurations with the best first.

    Among those that are nearly as fast, the best has the fewest workers.
    """
    min_size, max_size, progress = requirements.population_size, requirements.max_population_size, requirements.progress
    if progress is None:
        return requirements, _rank_configs(requirements, max_workers, costs)
    worker_count = int(max(1, min(max_workers, max_size)))
    multiples = {math.ceil(min_size / worker_count), *_INDIVIDUALS_PER_WORKER}
    if requirements.is_divisible:
        multiples.add(requirements.min_deme_size)
    sizes = {math.ceil(multiple * worker_count) for multiple in multiples}
    options = []
    for size in (min_size, *sorted(size for size in sizes if min_size < size <= max_size)):
        enlarged = requirements._replace(population_size=size)
        options.append((enlarged, _rank_configs(enlarged, max_workers, costs)))
    base_configs = options[0][1]
    if requirements.min_deme_length is not None:
        cooperative = generate_cooperative_configs(requirements, max_workers, costs)
        options += [(requirements, [config, *base_configs]) for config in cooperative]
    options.sort(key=lambda option: option[1][0].worker_count)
    return progress.select_option(options, lambda option: _estimate_cost(option[1][0]))


def _select_alternatives(ranked_configs: Sequence[ParallelConfig], selected: ParallelConfig) -> list[ParallelConfig]:
    """Return the best configuration of each category, excluding `selected`."""
    best_by_category: dict[tuple[bool, ...], ParallelConfig] = {}
    for config in ranked_configs:
        if config[1:9] != selected[1:9]:
            category = (
                config.deme_count > 1,
                config.uses_remote_evaluation,
                config.epoch_length == "converged",
                config.is_cooperative,
            )
            best_by_category.setdefault(category, config)
    return list(best_by_category.values())
