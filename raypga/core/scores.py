"""The comparison and ranking of scores."""

from __future__ import annotations

import numpy as np

from raypga.jit.decorators import compile_internal_kernel, compile_noalloc_kernel


def rank_scores(scores: np.ndarray) -> np.ndarray:
    """Return the row indices from best to worst. For one objective, this is a stable sort by `is_better`."""
    if scores.shape[1] > 2:  # By front, and within a front by diversity, starting with its extreme points.
        from raypga.core.pareto import rank_by_front

        return rank_by_front(scores.copy(), len(scores), False)[0]  # type: ignore[no-any-return]
    return np.lexsort((scores[:, 1], scores[:, 0]))


@compile_noalloc_kernel(forceinline=True)
def is_better(scores: np.ndarray, row: int, other_scores: np.ndarray, other_row: int) -> bool:
    """Compare by violation, then by the first objective. Smaller is better."""
    index, other_index = np.uint64(row), np.uint64(other_row)
    violation, other_violation = scores[index, 0], other_scores[other_index, 0]
    return (violation < other_violation) | (
        (violation == other_violation) & (scores[index, 1] < other_scores[other_index, 1])
    )


@compile_internal_kernel(forceinline=True)
def has_no_improvement(scores: np.ndarray, other_scores: np.ndarray, other_row: int) -> bool:
    """Return whether no row has NaN or beats `other_row`, for one objective. The loop has no branch."""
    flat, violation, value = scores.flat, other_scores[other_row, 0], other_scores[other_row, 1]
    unimproved_count = 0
    for row in range(len(scores)):
        unimproved_count += (flat[2 * row] >= violation) & (flat[2 * row + 1] >= value)
    return unimproved_count == len(scores)


@compile_noalloc_kernel(forceinline=True)
def rank_failure_last(scores: np.ndarray, row: int) -> None:
    """Replace a row that holds NaN by infinities. A known violation stays, so that it still guides the search."""
    for column in range(1 if scores[row, 0] > 0.0 else 0, scores.shape[1]):
        scores[row, column] = np.inf
