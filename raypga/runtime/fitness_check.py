"""Verify that a checkpoint's scores belong to the call's fitness."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from raypga.core.batch import INITIAL
from raypga.core.population import Population
from raypga.evaluation.spec import EvaluationSpec
from raypga.evaluation.table import Rows
from raypga.runtime.worker_check import ScoreFunction
from raypga.search.noise import NoiseDetector
from raypga.search.pilot import Pilot
from raypga.search.state import RunState

# A noisy fitness with integer values often repeats a value, so it gets more repeats, as far as they are cheap.
_MIN_DISCRETE_REPEATS, _MAX_DISCRETE_REPEATS, _DISCRETE_REPEAT_SECONDS = 4, 64, 1.0


def find_fitness_difference(
    state: RunState, evaluation_spec: EvaluationSpec, score: ScoreFunction, args_difference: str | None
) -> str | None:
    """Describe why the stored scores belong to another problem, if they do. Sets `state.is_noisy` on detecting noise.

    Evaluating the best genome again verifies a deterministic run with one objective, whatever its `args`.
    It cannot verify noisy values or a whole front, so those also need the same `args`.
    """
    if state.pilot is None or not len(state.best_individuals.genomes):
        return None
    is_noisy = evaluation_spec.create_problem_info(state.is_noisy).is_noisy
    if args_difference and (is_noisy or evaluation_spec.problem.objectives > 1):
        return args_difference
    pilot_individuals, _ = state.pilot.get_individuals(include_known=False)
    known = Population.concatenate([state.best_individuals.select_rows([0]), pilot_individuals.select_rows(slice(2))])
    is_evaluated = [not state.pilot.is_known(genome) for genome in known.genomes]
    known = known.select_rows(np.isfinite(known.scores).all(axis=1) & is_evaluated)
    if is_noisy or not len(known.genomes):
        return None
    detector = NoiseDetector(pilot_individuals, evaluation_spec.problem.vectorized)
    for genome, old, new in zip(known.genomes, known.scores, score(known.genomes.copy()), strict=True):
        if detector.is_consistent(new, old):
            continue
        other = _find_other_score(detector, genome, new, score, state.plan.costs.t_f if state.plan else 1.0)
        if other is None:
            return _describe_score_difference(old, new, evaluation_spec.problem.signs)
        if args_difference:
            return args_difference
        # The stored run had not detected the noise. A failure that does not repeat is not noise.
        if state.plan and evaluation_spec.problem.noisy is None and np.isfinite([new, other]).all():
            state.is_noisy = True
        break
    return None


def create_state_from_journal(state: RunState, rows: Rows) -> RunState:
    """Return a state to verify, for a run that was killed before its checkpoint held an evaluation."""
    evaluated = Population(rows["genomes"], rows["scores"]).select_rows(rows["ids"][:, 1] != INITIAL)
    pilot = Pilot(*evaluated, np.zeros(len(evaluated.scores)), len(evaluated.scores), 0)
    return replace(state, pilot=pilot, best_individuals=pilot.get_individuals()[0].select_rows(slice(-1, None)))


def _find_other_score(
    detector: NoiseDetector, genome: np.ndarray, last_score: np.ndarray, score: ScoreFunction, t_f: float
) -> np.ndarray | None:
    """Evaluate the genome again, and return the first score that differs from `last_score`."""
    repeat_count = 1
    if (last_score == np.rint(last_score)).all():
        repeat_count = int(np.clip(_DISCRETE_REPEAT_SECONDS / t_f, _MIN_DISCRETE_REPEATS, _MAX_DISCRETE_REPEATS))
    scores = (score(genome[None].copy())[0] for _ in range(repeat_count))
    return next((other for other in scores if not detector.is_consistent(other, last_score)), None)


def _describe_score_difference(old: np.ndarray, new: np.ndarray, signs: np.ndarray) -> str:
    if np.allclose(old[1:], new[1:], rtol=1e-9, atol=0):
        return f"its constraints had a violation of {old[0]} for a genome that now has {new[0]}"
    old_value, new_value = (np.squeeze(signs * row[1:]).tolist() for row in (old, new))
    return f"its fitness gave {old_value} for a genome that now gets {new_value}"
