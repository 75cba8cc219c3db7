"""Build a `Result` from a `RunSnapshot`. The sign of a maximised value is restored here."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from raypga.backends.base import RunMetrics
from raypga.core.batch import INITIAL
from raypga.evaluation.recorder import EvaluationRecorder, decode_genomes
from raypga.evaluation.table import Rows, select_rows
from raypga.planning.parameters import MIN_COSTLY_SECONDS
from raypga.planning.plan import Costs, Plan
from raypga.problem import Problem
from raypga.reporting.evaluations import EvaluationRecord, convert_table_rows, describe_answer
from raypga.reporting.result import LazyPopulations, Result, Timings
from raypga.search.island import IslandState
from raypga.search.state import RunSnapshot

_MAX_EAGERLY_DECODED_GENES = 200_000
_LOW_UTILIZATION_THRESHOLD = 0.85


class RunTimes(NamedTuple):
    elapsed_seconds: float  # Including that before a resume, and excluding start-up.
    active_seconds: float  # In this process, excluding start-up.
    wall_seconds: float  # In this process.


def create_result(
    snapshot: RunSnapshot,
    problem: Problem,
    metrics: RunMetrics,
    times: RunTimes,
    recorder: EvaluationRecorder,
    get_island_states: Callable[[], list[IslandState] | None] | None = None,
) -> Result | None:
    """Return None if nothing has been evaluated. `get_island_states` is for a snapshot without states."""
    best, counters = snapshot.best_individuals, snapshot.counters
    if not len(best.genomes):
        return None
    evaluation_count, is_scalar = counters.evaluation_count, problem.objectives == 1
    plan = snapshot.plan or Plan(
        (), Costs(times.elapsed_seconds / max(1, evaluation_count)), 1, pilot_size=evaluation_count
    )
    if metrics.predicted_seconds is not None:
        plan = replace(plan, predicted_seconds=metrics.predicted_seconds)
    failure_count = counters.failure_count
    if recorder.cache is not None:  # The search has also counted the evaluations that the cache has served.
        rows = recorder.table.get_rows()
        called_scores = rows["scores"][rows["ids"][:, 1] != INITIAL]
        evaluation_count = min(evaluation_count, len(called_scores) + (snapshot.stop_reason == "error"))
        failure_count = min(failure_count, int(np.isnan(called_scores).any(axis=1).sum()))
    # After a resume, the record may hold evaluations that the search has not requested again.
    surplus_count = recorder.table.row_count - recorder.initial_count - evaluation_count if snapshot.stop_reason else 0
    utilization = min(1.0, metrics.compute_seconds / times.active_seconds) if metrics.compute_seconds else math.nan

    def select_own_rows(states: list[IslandState] | None, key: str) -> list[np.ndarray]:
        model = plan.rounds[snapshot.round_index].model if states else None
        return [model.select_own_rows(index, state[key]) for index, state in enumerate(states or ()) if model]

    genomes, scores = (select_own_rows(snapshot.island_states, key) for key in ("genomes", "scores"))

    def decode_populations() -> list[Any]:
        return list(
            map(problem.space.decode, select_own_rows(get_island_states(), "genomes") if get_island_states else genomes)
        )

    is_lazy = get_island_states or sum(map(len, genomes)) * problem.space.gene_count > _MAX_EAGERLY_DECODED_GENES
    populations: Sequence[Any] = LazyPopulations(decode_populations) if is_lazy else decode_populations()
    return Result(
        **describe_answer(problem.space.decode(best.genomes), best.scores, problem.signs),
        nfev=evaluation_count,
        replayed=max(counters.replayed_count + metrics.replayed_count, surplus_count),
        failures=failure_count,
        generations=counters.generation_count,
        seed=snapshot.seed,
        plan=plan,
        stop=snapshot.stop_reason,
        timings=Timings(
            startup=times.wall_seconds - times.active_seconds,
            compute=metrics.compute_seconds,
            communication=max(0.0, times.active_seconds - metrics.compute_seconds),
            total=times.wall_seconds,
        ),
        populations=populations,
        history=snapshot.history.get_columns(),
        **snapshot.history.get_deme_matrices(),  # type: ignore[arg-type]
        noisy=snapshot.is_noisy,
        workers=metrics.worker_count,
        faults=tuple(metrics.faults),
        problem=problem.name,
        sense=problem.sense,
        population_values=[problem.signs * rows[:, 1 if is_scalar else slice(1, None)] + 0.0 for rows in scores],
        coordinates=getattr(problem, "coordinates", None),
        utilization=utilization,
        notes=tuple(_explain_idle_workers(plan, evaluation_count, metrics.worker_count, utilization))
        if snapshot.stop_reason and plan.rounds
        else (),
        _record=_create_record(recorder, problem),
    )


def _create_record(recorder: EvaluationRecorder, problem: Problem) -> EvaluationRecord | None:
    table, row_count = recorder.table, recorder.table.row_count

    def decode_rows() -> Rows:
        rows = select_rows(table.get_rows(), slice(row_count))
        return convert_table_rows(rows, decode_genomes(problem.space, rows["genomes"]), problem.signs)

    return EvaluationRecord(decode_rows) if row_count else None


def _explain_idle_workers(plan: Plan, evaluation_count: int, worker_count: int, utilization: float) -> Iterator[str]:
    if plan.costs.t_f < MIN_COSTLY_SECONDS or worker_count == 1:
        return
    if evaluation_count < plan.workers:
        yield f"{evaluation_count} evaluations could not occupy {plan.workers} workers."
    elif not plan.is_streaming and worker_count < plan.workers:
        size = sum(plan.model.deme_sizes)
        yield f"A generation of {size} gains nothing from more than {worker_count} of the {plan.workers} workers."
    if plan.lag and utilization < _LOW_UTILIZATION_THRESHOLD:
        from raypga.planning.streaming import estimate_stream_seconds

        seconds, asynchronous_seconds = (
            estimate_stream_seconds(evaluation_count, worker_count, lag, plan.costs) for lag in (plan.lag, None)
        )
        if (speedup := seconds / asynchronous_seconds) >= 1.05:
            yield (
                "A repeatable run uses results in a fixed order, so workers waited for slow evaluations. "
                f"asynchronous=True would make these evaluations about {speedup:.1f} times as fast."
            )
