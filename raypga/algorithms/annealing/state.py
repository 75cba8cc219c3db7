"""The arrays of one annealing chain, and the indices into them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from raypga.algorithms.annealing.gene_moves import Genes
from raypga.algorithms.annealing.order_moves import Orderings
from raypga.core.state_arrays import Constant, Scratch

BATCHES_PER_GENERATION = 32

# Rows of `AnnealingState.genomes`. The first are a ring of the latest current solutions, indexed by SERIAL.
HISTORY_LENGTH = 8
DONOR_ROW, MERGED_ROW = HISTORY_LENGTH, HISTORY_LENGTH + 1

# Indices into `AnnealingState.counters`.
SERIAL = 0  # Counts the current solutions.
PROPOSAL_COUNT = 1
GENERATION_END, CYCLE_START, CYCLE_END, NEXT_UPDATE = range(2, 6)  # Values of PROPOSAL_COUNT.
HAS_MERGED, HAS_DONOR, IS_QUENCHING = range(6, 9)
HAS_LATE_RESULTS = 9  # Whether a batch has held a candidate of another batch.
LOADED_SERIAL = 10  # Of the solution that the tables of the orderings describe.
COUNTER_COUNT = 11

# Indices into `AnnealingState.scalars`.
TEMPERATURE, PENALTY_WEIGHT = 0, 1
TYPICAL_INCREASE = 2  # The geometric mean for long random moves. The next two accumulate its logarithm.
LEVEL_SUM, LEVEL_WEIGHT = 3, 4
MEAN_ACCEPTED_CHANGE, PASS_RATE = 5, 6
CLOCK = 7  # Advances with each accepted move.
MERGED_ALLOWANCE = 8  # The sum of the increases in the merged genome, which have already passed their tests.
SCALAR_COUNT = 9

# Columns of `AnnealingState.proposals`. The last four hold the move's integers.
MOVE_CLASS, BASE_SERIAL, MEMORY_SLOT, CHECKSUM, MOVE_START = range(5)
PROPOSAL_COLUMN_COUNT = 8
MERGED_CLASS, UNKNOWN_CLASS = -1, -2


class AnnealingState(NamedTuple):
    is_packed: bool
    is_constrained: bool
    gene_count: int
    move_classes: Constant[np.ndarray]
    orderings: Orderings | None
    genes: Genes | None
    genomes: np.ndarray
    scores: np.ndarray  # Of the ring.
    counters: np.ndarray
    scalars: np.ndarray
    statistics: np.ndarray  # One row for each move class.
    schedule: np.ndarray  # Move classes in proportion to their weights.
    histogram: np.ndarray  # Of the recent increases.
    occupied_bins: np.ndarray
    # By the hash of a move: the CLOCK from which it may be proposed again, negated if it was recently accepted.
    retry_times: np.ndarray
    proposals: np.ndarray  # A ring, indexed by PROPOSAL_COUNT.
    passed: Scratch[np.ndarray]  # For each candidate that passed: its row, its base's row, and its change.
