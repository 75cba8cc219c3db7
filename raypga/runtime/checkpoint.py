"""Convert between a run's state and its checkpoint."""

from __future__ import annotations

import secrets
from array import array
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from raypga.constraints import convert_constraints
from raypga.core.batch import EvaluationId
from raypga.core.population import Population
from raypga.errors import CheckpointError
from raypga.evaluation.spec import EvaluationSpec
from raypga.evaluation.table import Rows
from raypga.persistence import schemas
from raypga.persistence.checkpoint import CheckpointFile
from raypga.persistence.journal import Journal
from raypga.persistence.value_types import SchemaError, ValueType, decode_tree
from raypga.planning.plan import Plan
from raypga.planning.planner import RoundSummary
from raypga.problem import Problem
from raypga.reporting.result import RESULT_CONSTRUCTORS, Result
from raypga.runtime.code_fingerprint import CodeFingerprint, compute_code_fingerprint, is_same_code
from raypga.runtime.config import SavedRun
from raypga.runtime.fitness_check import create_state_from_journal, find_fitness_difference
from raypga.runtime.identity import RunIdentity
from raypga.runtime.stored_demes import StoredDeme, create_stored_deme, restore_demes
from raypga.runtime.worker_check import ScoreFunction
from raypga.search.candidate_pool import PoolEntry, PoolState, ToldEntry
from raypga.search.coordinator import SearchConfig
from raypga.search.history import History
from raypga.search.island import IslandState, IslandStatus, IslandTask, RoundSpec
from raypga.search.noise_test import RepeatedGenome
from raypga.search.pilot import Pilot
from raypga.search.scheduler import RoundScheduler
from raypga.search.state import RunCounters, RunState
from raypga.stopping import StoppingCriteria


def _encode_pool(pool: PoolState) -> dict[str, Any]:
    return vars(pool) | {
        "outstanding": list(pool.outstanding.items()),
        "told": list(pool.told.items()),
        "queued_row_counts": list(pool.queued_row_counts.items()),
        "withheld": list(pool.withheld.items()),
        "order": np.array(pool.order, np.int64),
        "issued_counts": np.array(pool.issued_counts, np.int64),
        "genome_digests": np.array(pool.genome_digests, np.uint8),
    }


def _decode_pool(**values: Any) -> PoolState:
    values |= {key: dict(values[key]) for key in ("outstanding", "told", "queued_row_counts", "withheld")}
    values |= {key: array("q", values[key].tobytes()) for key in ("order", "issued_counts")}
    values |= {"unissued": deque(values["unissued"]), "genome_digests": bytearray(values["genome_digests"])}
    return PoolState(**values)


CONSTRUCTORS: dict[ValueType, Callable[..., Any]] = RESULT_CONSTRUCTORS | {
    schemas.RESULT: Result,
    schemas.POPULATION: Population,
    schemas.PILOT: Pilot,
    schemas.EVALUATION_ID: EvaluationId,
    schemas.POOL_ENTRY: PoolEntry,
    schemas.TOLD_ENTRY: ToldEntry,
    schemas.REPEATED_GENOME: RepeatedGenome,
    schemas.CANDIDATE_POOL: _decode_pool,
    schemas.DEME: StoredDeme,
    schemas.ISLAND_TASK: IslandTask,
    schemas.ISLAND_STATUS: IslandStatus,
    schemas.RUN_COUNTERS: RunCounters,
    schemas.ROUND_SUMMARY: RoundSummary,
    schemas.HISTORY: History,
    schemas.RUN_STATE: RunState,
    schemas.STOPPING_CRITERIA: StoppingCriteria,
}


class Checkpoint:
    """Call `load_run` and `save_run` within `file.hold_lock()`."""

    def __init__(self, path: Any, problem: Problem, identity: RunIdentity) -> None:
        self.file, self.identity = CheckpointFile(path), identity
        self._lengths = {"words": problem.space.word_count, "score_columns": 1 + problem.objectives}
        self._constraint_count = len(convert_constraints(problem.constraints))
        self._has_checked_args = False
        self._has_same_criteria = False
        self._journal_id = secrets.token_hex(8)
        self._final_tree: dict[str, Any] | None = None

    def create_journal(self) -> Journal:
        return Journal(self.file.path, self._journal_id)

    def save_run(
        self, run: SavedRun, start_time: float, demes: list[IslandState] | None = None, is_final: bool = False
    ) -> None:
        """`start_time` is when the collection of `demes` began."""
        state = run.state
        if is_final or (state.pilot is not None and not self._has_checked_args):
            self.identity.ignore_mutated_args()
            self._has_checked_args = True
        stored_demes = None
        if demes and state.tasks:
            stored_demes = [create_stored_deme(deme, index, state.current_round) for index, deme in enumerate(demes)]
        tree = {
            "identity": self.identity.record,
            "stopping_criteria": run.stopping_criteria,
            "run_state": state,
            "demes": stored_demes,
            "candidate_pool": run.pool and _encode_pool(run.pool),
            "journal_id": self._journal_id,
            "result": run.result and _strip_result(run.result),
        }
        encoded = schemas.CHECKPOINT.encode(tree)
        self._final_tree = encoded if is_final else None
        self.file.write_tree(encoded, start_time)

    def replace_result(self, result: Result) -> None:
        if self._final_tree:
            tree = self._final_tree | {"result": schemas.RESULT.encode(_strip_result(result))}
            self.file.write_tree(tree, perf_counter())

    def load_run(self, config: SearchConfig) -> SavedRun | None:
        try:
            if (tree := self.file.read_tree()) is None:
                return None
            stored_identity = decode_tree(schemas.CHECKPOINT_IDENTITY, tree, {})["identity"]
            if difference := self.identity.find_difference(stored_identity):
                raise self.create_mismatch_error(difference)
            values = decode_tree(schemas.CHECKPOINT, tree, CONSTRUCTORS, **self._lengths)
            keys = ("run_state", "demes", "stopping_criteria", "candidate_pool", "result")
            saved = SavedRun(*map(values.get, keys))
            _check_lengths(saved)
        except SchemaError as error:
            raise self._create_schema_error(error) from None
        if self.identity.seed not in (None, saved.state.seed):
            raise self.create_mismatch_error(f"its seed is {saved.state.seed}, not {self.identity.seed}")
        tolerances = saved.state.equality_tolerances
        if isinstance(tolerances, list) and len(tolerances) != self._constraint_count:
            raise self.create_mismatch_error(f"its constraints number {len(tolerances)}, not {self._constraint_count}")
        if saved.state.pilot and config.evaluation_spec.equality_tolerances not in (None, tolerances):
            raise self.create_mismatch_error("it has another equality_tolerance")
        if _have_different_first_rounds(saved.state.plan, config.plan):
            raise self.create_mismatch_error("its plan begins with another model or algorithm")
        self.identity.merge_stored(stored_identity)
        self._journal_id = values.get("journal_id", self._journal_id)
        self._has_same_criteria = saved.stopping_criteria == config.planning_options.stopping_criteria
        return saved

    def verify_fitness(
        self, saved: SavedRun, journal_rows: Rows, evaluation_spec: EvaluationSpec, score: ScoreFunction
    ) -> CodeFingerprint | None:
        """A finished run whose code is unchanged needs no evaluation. Return the stored fingerprint if it holds."""
        result, state = saved.result, saved.state
        is_finished = result and self._has_same_criteria and result.stop not in (None, "interrupted", "error")
        if (
            result
            and is_finished
            and result._code_fingerprint
            and is_same_code(result._code_fingerprint, compute_code_fingerprint(evaluation_spec))
        ):
            return result._code_fingerprint
        if journal_rows and not len(state.best_individuals.genomes):
            state = create_state_from_journal(state, journal_rows)
        if difference := find_fitness_difference(state, evaluation_spec, score, self.identity.args_difference):
            raise self.create_mismatch_error(difference)
        return None

    def restore_demes(self, demes: list[StoredDeme], spec: RoundSpec, schedule: RoundScheduler) -> list[IslandState]:
        try:
            return restore_demes(demes, spec, schedule)
        except SchemaError as error:
            raise self._create_schema_error(error) from None

    def create_mismatch_error(self, difference: str) -> CheckpointError:
        return CheckpointError(
            f"{self.file.name} belongs to another run: {difference}. It was left as it is; use another path."
        )

    def _create_schema_error(self, error: SchemaError) -> CheckpointError:
        return CheckpointError(
            f"{self.file.name} is not a valid checkpoint: {error}. It was left as it is; use another path."
        )


def _strip_result(result: Result) -> Result:
    return replace(result, populations=[], population_values=[], coordinates=None, _record=None)


def _have_different_first_rounds(*plans: Plan | None) -> bool:
    rounds = [plan.rounds[0] for plan in plans if plan and plan.rounds]
    return any((item.model, item.algorithms) != (rounds[0].model, rounds[0].algorithms) for item in rounds)


def _check_lengths(saved: SavedRun) -> None:
    state = saved.state
    if state.pilot and state.pilot.evaluated_count > len(state.pilot.genomes):
        raise SchemaError(f"run_state.pilot.evaluated_count exceeds its {len(state.pilot.genomes)} genomes")
    if not state.tasks:
        return
    if state.pilot is None or state.plan is None or len(state.plan.rounds) <= len(state.round_summaries):
        raise SchemaError("run_state has island_tasks, but no pilot or no current round in its plan")
    deme_count = len(state.current_round.model.deme_sizes)
    for key, items in (("island_tasks", state.tasks), ("island_statuses", state.statuses), ("demes", saved.demes)):
        if items is not None and len(items) != deme_count:
            raise SchemaError(f"{key} has length {len(items)}; expected {deme_count}")
