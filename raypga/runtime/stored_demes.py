"""Convert between a deme's state and its stored form, across changes of an algorithm's `state_version`."""

from __future__ import annotations

import logging
from typing import NamedTuple

import numpy as np

from raypga.core.deme import (
    BATCH_SIZE,
    BETWEEN_BATCHES,
    EVALUATED_COUNT,
    EVALUATING_POPULATION,
    FAILURE_COUNT,
    GENERATION,
    PHASE,
    RECORDED_COUNT,
    REPLAYED_COUNT,
    TOTAL_EVALUATION_COUNT,
    DemeState,
)
from raypga.core.engine import IslandAlgorithm, record_evaluations
from raypga.core.population import Population
from raypga.persistence import schemas
from raypga.persistence.value_types import SchemaError
from raypga.planning.plan import Round
from raypga.search.archive import create_archive
from raypga.search.island import STATE_PREFIX, Island, IslandState, RoundSpec
from raypga.search.scheduler import RoundScheduler
from raypga.search.state import RunCounters

log = logging.getLogger("raypga")


class StoredDeme(NamedTuple):
    arrays: IslandState  # Those that every deme has, the evaluation cache and the archive.
    state_version: int
    model_state_version: int
    state: IslandState  # The algorithm's and the model's, without `STATE_PREFIX`.


def create_stored_deme(deme: IslandState, index: int, current_round: Round) -> StoredDeme:
    algorithm = current_round.algorithms[index % len(current_round.algorithms)]
    return StoredDeme(
        {name: array for name, array in deme.items() if not name.startswith(STATE_PREFIX)},
        algorithm.state_version,
        current_round.model.state_version,
        {name.removeprefix(STATE_PREFIX): array for name, array in deme.items() if name.startswith(STATE_PREFIX)},
    )


def restore_demes(demes: list[StoredDeme], spec: RoundSpec, schedule: RoundScheduler) -> list[IslandState]:
    """Return the states to load. If a `state_version` has changed, the round restarts from the stored population."""
    spec = spec._replace(initial_individuals=spec.initial_individuals.select_rows(slice(0)))
    version_difference = None
    for index, deme in enumerate(demes):
        island = Island(spec, index, np.nan)
        expected = create_stored_deme(island.get_state(), index, spec.round)
        versions, expected_versions = ((item.state_version, item.model_state_version) for item in (deme, expected))
        if versions != expected_versions:
            version_difference = (index, versions, expected_versions)
        _check_arrays(deme, expected, island.island_algorithm, f"demes[{index}]", versions == expected_versions)
    if version_difference is None:
        return [deme.arrays | {STATE_PREFIX + name: array for name, array in deme.state.items()} for deme in demes]
    log.warning(
        "In the checkpoint, deme %d has state_version %s for its algorithm and model; this release has %s. "
        "The round restarts from the stored population.",
        *version_difference,
    )
    return _restart_round([deme.arrays for deme in demes], spec, schedule)


def _check_arrays(
    deme: StoredDeme, expected: StoredDeme, island_algorithm: IslandAlgorithm, key_path: str, is_same_version: bool
) -> None:
    has_open_batch = deme.arrays["counters"][PHASE] != BETWEEN_BATCHES
    arrays, expected_arrays = (schemas.DEME_ARRAYS.encode(item.arrays) for item in (deme, expected))
    for key, expected_array in expected_arrays.items():
        may_be_absent = key.startswith("archive") or (key.startswith("candidate") and not has_open_batch)
        has_fixed_shape = key == "genomes" or (is_same_version and key in schemas.BATCH.fields)
        if key in arrays or not may_be_absent:
            _check_shape(arrays.get(key), expected_array.shape if has_fixed_shape else None, f"{key_path}.arrays.{key}")
    for key, expected_shape in island_algorithm.get_state_shapes(has_open_batch).items() if is_same_version else ():
        _check_shape(deme.state.get(key), expected_shape, f"{key_path}.state.{key}")


def _check_shape(array: np.ndarray | None, expected_shape: tuple[int, ...] | None, key_path: str) -> None:
    if array is None:
        raise SchemaError(f"{key_path} is missing")
    if expected_shape not in (None, array.shape):
        raise SchemaError(f"{key_path} has shape {array.shape}; expected {expected_shape}")


def _restart_round(stored_arrays: list[IslandState], spec: RoundSpec, schedule: RoundScheduler) -> list[IslandState]:
    """Add the demes' counts and best genomes to the run's state, and begin the round again on their populations."""
    state, archive = schedule.state, create_archive(spec.problem_info.objective_count)
    new_states = [Island(spec, index, np.nan).get_state() for index in range(len(stored_arrays))]
    demes = [
        DemeState(*(arrays.get(name, new_state[name]) for name in DemeState._fields))
        for arrays, new_state in zip(stored_arrays, new_states, strict=True)
    ]
    for deme, arrays, new_state in zip(demes, stored_arrays, new_states, strict=True):
        record_evaluations(deme)
        _copy_population(deme, DemeState(*(new_state[name] for name in DemeState._fields)))
        new_state.update({name: arrays[name] for name in arrays if name not in DemeState._fields})  # Cache and archive.
    bests = [Population(deme.best_genome, deme.best_score) for deme in demes if np.isfinite(deme.best_score).all()]
    state.best_individuals = archive.merge_populations(state.merge_island_bests(archive, state.best_individuals), bests)
    counters = np.array([deme.counters for deme in demes])
    evaluation_count, failure_count, replayed_count = (
        counters[:, [TOTAL_EVALUATION_COUNT, FAILURE_COUNT, REPLAYED_COUNT]].sum(axis=0).tolist()
    )
    round_counters = RunCounters(
        evaluation_count, failure_count, replayed_count, int(counters[:, GENERATION].max()), state.epoch
    )
    state.completed_counters = state.completed_counters.add_counters(round_counters)
    best_before_round = state.best_before_round
    schedule.start_round()
    state.best_before_round = best_before_round
    return new_states


def _copy_population(source: DemeState, target: DemeState) -> None:
    """Make the source's population the target's first batch, with the scores that are already known."""
    target.genomes[:], target.scores[:] = source.genomes, source.scores
    target.best_genome[:], target.best_score[:] = source.best_genome, source.best_score
    row_count = evaluated_count = target.counters[BATCH_SIZE]
    population = Population(source.genomes, source.scores)
    if source.counters[PHASE] == EVALUATING_POPULATION:
        population, evaluated_count = (
            Population(source.candidates, source.candidate_scores),
            source.counters[EVALUATED_COUNT],
        )
    target.candidates[:row_count], target.candidate_scores[:row_count] = population.select_rows(slice(row_count))
    target.counters[[EVALUATED_COUNT, RECORDED_COUNT]] = min(evaluated_count, row_count)
