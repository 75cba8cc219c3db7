"""The best individual of a run or, for several objectives, its Pareto front."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from raypga.core.deme import BETWEEN_BATCHES, EVALUATED_COUNT, PHASE, DemeState
from raypga.core.population import Population
from raypga.search.history import compute_hypervolume, compute_reference_point

DEFAULT_FRONT_SIZE = 200


class BestArchive:
    """The rules for one objective."""

    def merge_populations(self, incumbents: Population, populations: Sequence[Population]) -> Population:
        """Return the best individual, or `incumbents` itself if no population has a better one."""
        best, best_scores = incumbents, incumbents.scores.tolist()
        for population in populations:
            rows = population.scores.tolist()
            if rows and (not best_scores or min(rows) < best_scores[0]):
                best_scores = [min(rows)]
                best = population.select_rows([rows.index(best_scores[0])])
        return best

    def has_improved(self, before: Population, after: Population) -> bool:
        """Whether `after` is better by more than rounding."""
        old, new = before.scores[0].tolist(), after.scores[0].tolist()
        is_close = (math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-12) for a, b in zip(old, new, strict=True))
        return new < old and not all(is_close)

    def get_history_columns(
        self, best: Population, signs: np.ndarray, previous_row: Mapping[str, float], pilot_scores: np.ndarray
    ) -> dict[str, float]:
        violation, value = best.scores[0].tolist()
        return {"best": signs.item(0) * value, "violation": violation}


class ParetoArchive(BestArchive):
    """The rules for several objectives."""

    def __init__(self, max_count: int = DEFAULT_FRONT_SIZE) -> None:
        self._max_count = max_count

    def merge_populations(self, incumbents: Population, populations: Sequence[Population]) -> Population:
        """Return the front of all, or `incumbents` itself if no other individual joins it."""
        joined = Population.concatenate([incumbents, *populations])
        if len(joined.scores) == len(incumbents.scores):
            return incumbents
        rows = select_front_rows(joined.scores, self._max_count)
        return joined.select_rows(rows) if rows.max() >= len(incumbents.scores) else incumbents

    def has_improved(self, before: Population, after: Population) -> bool:
        from raypga.core.pareto import has_front_advanced

        # numba would compile the kernel again for a read-only array, so pass copies.
        return bool(has_front_advanced(before.scores.copy(), after.scores.copy()))

    def get_history_columns(
        self, best: Population, signs: np.ndarray, previous_row: Mapping[str, float], pilot_scores: np.ndarray
    ) -> dict[str, float]:
        """The first feasible front fixes the hypervolume's reference point, which later rows copy."""
        violation, values = float(best.scores[0, 0]), best.scores[:, 1:]
        names = [f"reference_{objective}" for objective in range(values.shape[1])]
        reference = [sign * previous_row.get(name, math.nan) for name, sign in zip(names, signs.tolist(), strict=True)]
        if violation == 0 and math.isnan(reference[0]):
            reference = compute_reference_point(np.concatenate([values, pilot_scores[:, 1:]]))
        return {
            "best": signs.item(0) * float(values[0, 0]),
            "violation": violation,
            "hypervolume": 0.0 if violation else compute_hypervolume(values, reference),
        } | {name: sign * value for name, sign, value in zip(names, signs.tolist(), reference, strict=True)}


def create_archive(objective_count: int, front_size: int = DEFAULT_FRONT_SIZE) -> BestArchive:
    return BestArchive() if objective_count == 1 else ParetoArchive(front_size)


def create_empty_population(word_count: int, objective_count: int) -> Population:
    return Population(np.empty((0, word_count), np.uint64), np.empty((0, 1 + objective_count)))


def select_front_rows(scores: np.ndarray, max_count: int = DEFAULT_FRONT_SIZE) -> np.ndarray:
    """Return the least violating non-dominated rows, sorted by the first objective and thinned to `max_count`."""
    from raypga.core.pareto import rank_by_front  # A run with one objective never loads these kernels.

    return rank_by_front(scores, max_count, True)[0]  # type: ignore[no-any-return]


def get_deme_front(deme: DemeState) -> Population:
    """Return the front of the population and of the evaluated candidates of an open batch."""
    individuals = Population(deme.genomes, deme.scores)
    if deme.counters[PHASE] != BETWEEN_BATCHES:
        candidates = Population(deme.candidates, deme.candidate_scores)
        evaluated = candidates.select_rows(slice(deme.counters[EVALUATED_COUNT]))
        individuals = Population.concatenate([evaluated, individuals])
    return individuals.select_rows(select_front_rows(individuals.scores))
