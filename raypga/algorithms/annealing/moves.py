"""The table of move classes, and the record of one move. Both neighbourhoods use them."""

from __future__ import annotations

from typing import Any

import numpy as np

from raypga.core.rng import generate_word, scale_to_integer
from raypga.jit.decorators import compile_internal_kernel

U = np.uint64

# Columns of the table of move classes. A class is one operator on one part of the genome, with a range of distances.
OPERATOR, PARTNER_SOURCE, PART_OFFSET, PART_SIZE, MIN_DISTANCE, DISTANCE_COUNT, GROUP = range(7)
CLASS_COLUMN_COUNT = 7

# Values of OPERATOR. Those below CHANGE apply to an ordering, and the others to independent genes. Kernels test ranges.
SWAP_ITEMS, INVERT, INSERT, MOVE_BLOCK, MOVE_REVERSED_BLOCK, COPY_DONOR_ORDER, COPY_DONOR_CYCLE = range(7)
CHANGE, STEP, STEP_PAIR, CHANGE_SEVERAL, CHANGE_RUN, SWAP_GENES, SWAP_RUNS, COPY_DONOR_GENES = range(7, 15)

# Values of PARTNER_SOURCE. A move's second index is at a random distance, is one that was accepted earlier, or is two
# such steps away. A DONOR class is disabled until an immigrant arrives.
RANDOM, LEARNED, LEARNED_TWICE, DONOR = range(4)

# A drawn move: its hash, which is 0 if the draw is invalid, and four integers that its operator interprets.
Move = tuple[np.uint64, Any, Any, Any, Any]


def list_distance_ranges(max_distance: int, min_distance: int = 1) -> list[tuple[int, int]]:
    """Return the start and the length of ranges that triple in size and cover `min_distance` to `max_distance`."""
    ranges = []
    while min_distance <= max_distance:
        end = 3 * min_distance - 1
        end = max_distance + 1 if 3 * end > 2 * max_distance else end
        ranges.append((min_distance, end - min_distance))
        min_distance = end
    return ranges


@compile_internal_kernel(forceinline=True)
def hash_word(word: np.uint64) -> np.uint64:
    mixed = (U(word) + U(1)) * U(0x9E3779B97F4A7C15)
    return (mixed ^ (mixed >> U(29))) * U(0xBF58476D1CE4E5B9)


@compile_internal_kernel(forceinline=True)
def draw_index_pair(move_class: np.ndarray, rng: np.ndarray) -> tuple[int, int]:
    """Return two indices into the class's part, in random order, whose distance is in the class's range."""
    word = generate_word(rng)
    distance = move_class[MIN_DISTANCE] + scale_to_integer(word, move_class[DISTANCE_COUNT])
    start = scale_to_integer(word >> U(32), move_class[PART_SIZE] - distance)
    shift = distance * np.int64(word & U(1))
    return start + shift, start + distance - shift
