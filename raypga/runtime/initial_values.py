"""Convert `initial_values` to scores, and test those of an earlier result against the call's fitness."""

from __future__ import annotations

import numpy as np

from raypga.core.batch import INITIAL, EvaluationDetails, EvaluationId, EvaluationResult, rank_failures_last
from raypga.core.population import Population
from raypga.core.scores import rank_scores
from raypga.errors import UsageError
from raypga.evaluation.kernels import InvalidReturnError
from raypga.evaluation.spec import EvaluationSpec
from raypga.evaluation.told_values import ValueScorer
from raypga.runtime.code_fingerprint import compute_code_fingerprint, is_same_code
from raypga.runtime.config import InitialValues
from raypga.runtime.worker_check import ScoreFunction
from raypga.search.noise import NoiseDetector


def score_initial_values(spec: EvaluationSpec, genomes: np.ndarray, initial: InitialValues) -> EvaluationResult:
    scorer, rows, extras = ValueScorer(spec), [], {}
    for index, (genome, value) in enumerate(zip(genomes, initial.values, strict=True)):
        try:
            scores, extras[index] = scorer.compute_scores(genome, value)
        except InvalidReturnError as error:
            raise UsageError(f"initial_values[{index}] is not a value of the fitness: {error}.") from None
        rows.append(scores)
    details = EvaluationDetails(np.nan, "", {}, {index: item for index, item in extras.items() if item})
    return EvaluationResult(EvaluationId(0, INITIAL, 0), genomes, np.array(rows), np.zeros(len(rows)), 0, details)


def verify_initial_values(
    spec: EvaluationSpec, known: EvaluationResult, initial: InitialValues, score: ScoreFunction
) -> None:
    """Unless the fitness is known to be the result's, evaluate its best genome again."""
    if not initial.is_from_result or is_same_code(initial.code_fingerprint, compute_code_fingerprint(spec)):
        return
    detector = NoiseDetector(rank_failures_last(Population(known.genomes, known.scores))[0], spec.problem.vectorized)
    if len(detector.sample.genomes):
        best = detector.sample.select_rows(rank_scores(detector.sample.scores)[:1])
        old, new = best.scores[0], score(best.genomes)[0]
        if (old[0] > 0) != (new[0] > 0) or not np.allclose(old[1:], new[1:], rtol=detector.tolerance, atol=0):
            old_value, new_value = (np.squeeze(spec.problem.signs * row[1:]).tolist() for row in (old, new))
            raise UsageError(
                f"initial is a Result of another function: its best genome had the value {old_value} and the violation "
                f"{old[0]}, and now has {new_value} and {new[0]}. Pass initial=result.x, to evaluate it again."
            )
