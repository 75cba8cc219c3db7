"""The last check of a run on several workers: the answer's genome is evaluated alone, and must give its stored score.

The checks at the start of a run take samples, which a race between evaluations can pass by chance.
"""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from raypga.core.population import Population
from raypga.evaluation.table import Rows, select_rows
from raypga.runtime.worker_check import ScoreFunction, WorkerCheck, describe_difference
from raypga.search.coordinator import Coordinator

log = logging.getLogger("raypga")

_MAX_INSPECTED_ROWS = 2000


class SharedScores(NamedTuple):
    """Different genomes of the record that have equal scores. A race gives one evaluation the output of another."""

    concurrent_pair: Population | None  # An example, if most such genomes were evaluated at the same time.
    is_discrete: bool  # Otherwise, whether most genomes share their scores with another.


def find_shared_scores(rows: Rows) -> SharedScores:
    rows = select_rows(rows, slice(_MAX_INSPECTED_ROWS))
    start_times, end_times = rows["start_seconds"], rows["start_seconds"] + rows["duration_seconds"]
    first_rows = np.unique(rows["genomes"], axis=0, return_index=True)[1]
    groups = defaultdict(list)
    for row in sorted(first_rows.tolist()):
        if np.isfinite(rows["scores"][row]).all() and np.isfinite(end_times[row]):
            groups[rows["scores"][row].tobytes()].append(row)
    shared = [group for group in groups.values() if len(group) > 1]
    concurrent = [group for group in shared if start_times[group].max() < end_times[group].min()]
    if 2 * len(concurrent) <= len(shared):
        return SharedScores(None, 2 * sum(map(len, shared)) > len(first_rows))
    return SharedScores(Population(rows["genomes"], rows["scores"]).select_rows(concurrent[0][:2]), False)


def find_race_in_answer(
    coordinator: Coordinator, best: Population, rows: Rows, score: ScoreFunction, wait_until_idle: Callable[[], None]
) -> str | None:
    """Return a message if a race has corrupted the run. If the cause may be noise, correct the answer's scores.

    A deterministic function costs one evaluation, or three if the record has the pattern of a race.
    """
    detector, is_noisy = coordinator.get_noise_detector(), coordinator.get_snapshot().is_noisy
    pair, is_discrete = find_shared_scores(rows) if rows else (None, detector.has_few_values)
    has_unverified_best = not is_noisy and coordinator.needs_verification(best.genomes[0])
    suspects = [best.select_rows([0])] * has_unverified_best + [pair.select_rows([i]) for i in range(2) if pair]
    for index, (genome, stored) in enumerate(suspects):
        if (first_scores := detector.find_varying_scores(score(genome), stored[0])) is None:
            continue
        wait_until_idle()  # The evaluation may have run beside one that the stop has abandoned.
        scores = score(genome)
        scores = scores if np.isfinite(scores).all() else first_scores
        if not is_discrete and WorkerCheck(detector).is_constant(genome, scores[0], score):
            return describe_difference(stored, first_scores, is_race=True)
        if index == 0 and has_unverified_best:
            log.warning(
                "The best genome had another value when evaluated alone, which is now the result's. "
                "The function is noisy, or concurrent evaluations race on a shared file or other resource."
            )
            coordinator.set_noisy_answer(Population(best.genomes, np.concatenate([scores, best.scores[1:]])))
        break
    return None
