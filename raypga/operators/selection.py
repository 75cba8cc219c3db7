"""Tournament selection and elite selection."""

from __future__ import annotations

import numpy as np

from raypga.core.rng import draw_word, load_rng_state, scale_to_integer, shuffle_array, store_rng_state
from raypga.core.scores import has_no_improvement, is_better
from raypga.jit.decorators import compile_internal_kernel, compile_noalloc_kernel

U = np.uint64


@compile_noalloc_kernel
def select_group_winners(scores: np.ndarray, entrants: np.ndarray, tournament_size: int, winners: np.ndarray) -> None:
    """Write the best of each consecutive group of `tournament_size` entrants to `winners`. The first wins a tie."""
    for group in range(len(winners)):
        winner = entrants[group * tournament_size]
        for entrant in entrants[group * tournament_size + 1 : (group + 1) * tournament_size]:
            winner += (entrant - winner) * is_better(scores, entrant, scores, winner)
        winners[group] = winner


@compile_noalloc_kernel
def select_by_tournament(
    scores: np.ndarray, tournament_size: int, entrants: np.ndarray, parents: np.ndarray, rng: np.ndarray
) -> None:
    """Fill `parents`, in random order, by tournaments without replacement among `entrants`."""
    # A constant column count saves two multiplications per comparison.
    if tournament_size == 2 and scores.shape[1] == 2:
        _run_binary_tournaments(scores, entrants, parents, rng)
        return
    group_count = len(entrants) // tournament_size
    for start in range(0, len(parents), group_count):
        shuffle_array(rng, entrants)
        select_group_winners(scores, entrants, tournament_size, parents[start : start + group_count])
    shuffle_array(rng, parents)


@compile_internal_kernel(forceinline=True)
def _run_binary_tournaments(scores: np.ndarray, entrants: np.ndarray, parents: np.ndarray, rng: np.ndarray) -> None:
    """Run tournaments of size 2 with one random word per parent. A matching needs half the draws of a shuffle."""
    rng_state, filled_count = load_rng_state(rng), 0
    while filled_count < len(parents):
        pool_size = len(entrants)
        pair_count = min(pool_size // 2, len(parents) - filled_count)
        while pool_size > 2 * pair_count:  # Exclude random entrants from this pass.
            word, rng_state = draw_word(rng_state)
            drawn_index, pool_size = U(scale_to_integer(word, pool_size)), pool_size - 1
            entrants[drawn_index], entrants[pool_size] = entrants[pool_size], entrants[drawn_index]
        for last_index in range(pool_size - 1, 0, -2):
            word, rng_state = draw_word(rng_state)
            drawn_index = U(scale_to_integer(word, last_index))
            entrant_a, entrant_b = entrants[U(last_index)], entrants[drawn_index]
            entrants[drawn_index], entrants[U(last_index - 1)] = entrants[U(last_index - 1)], entrant_b
            # Randomises which entrant is first and wins a tie.
            swap_mask = (entrant_a ^ entrant_b) * np.int32(word & U(1))
            first_entrant, second_entrant = entrant_a ^ swap_mask, entrant_b ^ swap_mask
            winner = first_entrant ^ (
                (entrant_a ^ entrant_b) * is_better(scores, second_entrant, scores, first_entrant)
            )
            index = U(scale_to_integer(word >> U(32), filled_count + 1))
            parents[U(filled_count)] = parents[index]
            parents[index] = winner
            filled_count += 1
    store_rng_state(rng_state, rng)


@compile_noalloc_kernel
def select_best_rows(scores: np.ndarray, rows: np.ndarray) -> None:
    """Fill `rows` with the indices of the best rows of `scores`, in unspecified order."""
    count = len(rows)
    if count == 0:
        return
    elite_start = len(scores) - count
    for row in range(count):  # Start with the last rows, where a GA stores its elites, so that few replacements follow.
        rows[row] = elite_start + row
    for root in range(count // 2 - 1, -1, -1):
        _sift_down(scores, rows, root)
    if scores.shape[1] == 2 and has_no_improvement(scores[:elite_start], scores, np.int64(rows[0])):
        return
    violation, value = scores[rows[0], 0], scores[rows[0], 1]
    for row in range(elite_start):
        if (scores[U(row), 1] < value or scores[U(row), 0] < violation) and is_better(scores, row, scores, rows[0]):
            rows[0] = row
            _sift_down(scores, rows, np.int64(0))
            violation, value = scores[rows[0], 0], scores[rows[0], 1]


@compile_internal_kernel
def _sift_down(scores: np.ndarray, heap: np.ndarray, parent: int) -> None:
    """Restore the heap property below index `parent`. The root of `heap` is its worst row."""
    while 2 * parent + 1 < len(heap):
        child = 2 * parent + 1
        if child + 1 < len(heap) and is_better(scores, heap[child], scores, heap[child + 1]):
            child += 1
        if not is_better(scores, heap[parent], scores, heap[child]):
            return
        heap[parent], heap[child] = heap[child], heap[parent]
        parent = child
