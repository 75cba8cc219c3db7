"""The `Annealing` algorithm: its profile, and the move classes and state that it builds from a space."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np

from raypga.algorithms.annealing import gene_moves, kernels, move_selection, moves, order_moves, temperature
from raypga.algorithms.annealing import state as layout
from raypga.algorithms.base import Algorithm, ProblemInfo, estimate_population_bytes
from raypga.algorithms.profile import AlgorithmProfile
from raypga.core.deme import DemeState
from raypga.core.engine import BoundAlgorithm, bind_algorithm
from raypga.jit.function_pointers import get_kernel_address
from raypga.spaces import Space, Subset
from raypga.spaces.numeric import CATEGORICAL, REAL, NumericSpace
from raypga.spaces.permutation import Permutation, sort_keys

_INITIAL_SIZE = 2
_INITIAL_VECTORIZED_SIZE = 16
_MAX_SPECULATIVE_BATCH_SIZE = 64
_SHORT_CYCLE_EVALUATIONS_PER_GENE, _SHORT_CYCLE_EVALUATIONS_PER_BIT = 30, 8
_MIN_CONTINUED_FRACTION = 0.25  # Of a cycle's length. After that many earlier evaluations, the start is worth keeping.
_CONTINUED_PROGRESS, _SHORT_BITS_PROGRESS, _LONG_BITS_PROGRESS = 0.3, 0.5, -0.5
_LONG_CYCLE_EVALUATIONS_PER_BIT = 150
# On bits, linkage learning overtakes one chain as the budget grows. This budget per bit gives both the same weight.
_BREAK_EVEN_EVALUATIONS_PER_BIT = 350
_MIN_BITS_WEIGHT, _MAX_BITS_WEIGHT = 0.05, 2.0
_MAX_MEMORY_SLOTS = 2**16
_REAL_STEP_LEVEL_COUNT = 10
_ORDER_OPERATOR_PRIORS = {
    moves.SWAP_ITEMS: 1.0,
    moves.INVERT: 1.0,
    moves.INSERT: 2.0,
    moves.MOVE_BLOCK: 0.15,
    moves.MOVE_REVERSED_BLOCK: 0.15,
}
_move_class_cache: WeakKeyDictionary[Space, tuple[np.ndarray, np.ndarray]] = WeakKeyDictionary()


@dataclass(frozen=True, repr=False)
class Annealing(Algorithm):
    """Simulated annealing for permutations, subsets, bits, choices and integers, and dicts of those and reals.

    It sets its temperature from the rate at which it accepts worse candidates, learns which moves and move lengths
    change the value most, and delays moves that it has rejected. A constraint becomes a penalty whose weight adapts.
    One cooling cycle takes the evaluations that the plan gives the round. Any further cycle is twice as long.

    A deme is one chain. Its size is the smallest number of moves in a batch, of which the independent accepted ones
    are merged. An immigrant replaces the current solution if it is better, and the two are then recombined.
    """

    def resolve_defaults(self, problem_info: ProblemInfo) -> Self:
        self.require_one_objective(problem_info)
        return self

    def get_max_batch_size(self, size: int) -> int:
        return size * max(1, _MAX_SPECULATIVE_BATCH_SIZE // size)

    def create_profile(self, problem_info: ProblemInfo) -> AlgorithmProfile:
        space = problem_info.space
        initial_size = _INITIAL_VECTORIZED_SIZE if problem_info.is_vectorized else _INITIAL_SIZE
        generation_count = _count_short_cycle_evaluations(space) / (initial_size * layout.BATCHES_PER_GENERATION)

        def estimate_memory_bytes(size: int) -> int:
            row_count = self.get_max_batch_size(size) // 3 + size + 2 * layout.HISTORY_LENGTH
            return estimate_population_bytes(problem_info, row_count) + 8 * _count_memory_slots(space)

        return AlgorithmProfile(
            family="Annealing",
            estimate_generation_count=lambda size: generation_count,
            estimate_candidate_seconds=lambda size: (80 + 0.5 * space.word_count) * 1e-9,
            estimate_memory_bytes=estimate_memory_bytes,
            initial_population_size=initial_size,
            batches_per_generation=layout.BATCHES_PER_GENERATION,
            has_adjustable_length=True,
            budget_weight=_get_budget_weight(problem_info),
            primary_weight_factor=3.0,
        )

    def create_state(self, problem_info: ProblemInfo, deme: DemeState) -> BoundAlgorithm:
        space, (size, word_count) = problem_info.space, deme.genomes.shape
        parts = _list_parts(space)
        if space not in _move_class_cache:
            _move_class_cache[space] = _create_move_classes(space, parts)
        move_classes, statistics = _move_class_cache[space]
        counters, scalars = np.zeros(layout.COUNTER_COUNT, np.int64), np.zeros(layout.SCALAR_COUNT)
        cycle_length = problem_info.deme_evaluation_count or _count_short_cycle_evaluations(space)
        counters[layout.CYCLE_END], scalars[layout.PASS_RATE] = max(cycle_length, size), 0.5
        scalars[layout.TYPICAL_INCREASE] = math.inf
        progress = _get_initial_progress(problem_info, cycle_length)
        counters[layout.CYCLE_START] = -int(cycle_length * progress / (1 - progress))
        state = layout.AnnealingState(
            is_packed=space.encoding == "bits",
            is_constrained=problem_info.is_constrained,
            gene_count=space.gene_count,
            move_classes=move_classes,
            orderings=_create_orderings(space, [part for part in parts if part.labels is not None], deme),
            genes=_create_genes(space) if any(part.labels is None for part in parts) else None,
            genomes=np.zeros((layout.MERGED_ROW + 1, word_count), np.uint64),
            scores=np.zeros((layout.HISTORY_LENGTH, 2)),
            counters=counters,
            scalars=scalars,
            statistics=statistics.copy(),
            schedule=np.zeros(move_selection.SCHEDULE_LENGTH, np.int32),
            histogram=np.zeros(temperature.BIN_COUNT, np.float32),
            occupied_bins=np.zeros(1 + temperature.BIN_COUNT, np.int16),
            retry_times=np.zeros(_count_memory_slots(space), np.float32),
            proposals=np.zeros((4 << (len(deme.candidates) - 1).bit_length(), layout.PROPOSAL_COLUMN_COUNT), np.int64),
            passed=np.zeros((len(deme.candidates), 3)),
        )
        return bind_algorithm(kernels.ask, kernels.tell, deme, state, should_reevaluate=problem_info.is_noisy)

    def adopt_candidates(self, island_algorithm: Any, deme: DemeState, rows: list[int]) -> None:
        island_algorithm.state.counters[layout.HAS_LATE_RESULTS] = 1


class _Part(NamedTuple):
    """Consecutive genes to which one family of moves applies."""

    offset: int
    size: int
    labels: Any = None  # For an ordering: a number for each item, which equal items share.
    is_exchangeable: bool = True  # Whether the index of a gene has a meaning, so that genes can exchange values.


def _count_short_cycle_evaluations(space: Space) -> int:
    per_gene = _SHORT_CYCLE_EVALUATIONS_PER_BIT if space.encoding == "bits" else _SHORT_CYCLE_EVALUATIONS_PER_GENE
    return 200 + per_gene * space.gene_count


def _get_budget_weight(problem_info: ProblemInfo) -> float:
    if problem_info.space.encoding != "bits" or problem_info.is_constrained or not problem_info.max_evaluations:
        return 1.0
    weight = _BREAK_EVEN_EVALUATIONS_PER_BIT * problem_info.space.gene_count / problem_info.max_evaluations
    return min(max(weight**2, _MIN_BITS_WEIGHT), _MAX_BITS_WEIGHT)


def _get_initial_progress(problem_info: ProblemInfo, cycle_length: int) -> float:
    """Return the fraction of the cooling that a round's first cycle skips. A negative one starts hotter.

    Full heat would discard most of the work of earlier rounds. A long cycle on bits follows a deep local optimum of
    `GOM`, which it leaves only at a higher temperature.
    """
    space, previous_count = problem_info.space, problem_info.previous_evaluation_count
    if previous_count < _MIN_CONTINUED_FRACTION * cycle_length:
        return 0.0
    if space.encoding != "bits" or problem_info.is_constrained:
        return _CONTINUED_PROGRESS
    is_long = cycle_length >= _LONG_CYCLE_EVALUATIONS_PER_BIT * space.gene_count
    return _LONG_BITS_PROGRESS if is_long else _SHORT_BITS_PROGRESS


def _count_memory_slots(space: Space) -> int:
    return min(_MAX_MEMORY_SLOTS, 1 << (16 * space.gene_count**2 + 500).bit_length())


def _list_parts(space: Space) -> list[_Part]:
    """Return one part for each array of the space, and one for each run of scalars."""
    parts: list[_Part] = []
    is_after_scalar = False
    for variable, offset in space.list_segments():
        if variable.is_scalar and is_after_scalar:
            parts[-1] = parts[-1]._replace(size=parts[-1].size + 1)
        elif isinstance(ordering := getattr(variable, "permutation", variable), Permutation):
            parts.append(_Part(offset, variable.gene_count, ordering.labels))
        else:
            is_exchangeable = not (variable.is_scalar or isinstance(variable, Subset))
            parts.append(_Part(offset, variable.gene_count, is_exchangeable=is_exchangeable))
        is_after_scalar = variable.is_scalar
    return parts


def _create_move_classes(space: Space, parts: list[_Part]) -> tuple[np.ndarray, np.ndarray]:
    """Return the table of move classes and their initial statistics. A part's total prior weight is its size."""
    rows: list[tuple[int, ...]] = []
    priors: list[float] = []
    for part in parts:
        classes = list(_generate_gene_classes(space, part) if part.labels is None else _generate_order_classes(part))
        first_rows: dict[int, int] = {}
        total_prior = sum(item[-1] for item in classes)
        for operator, source, (min_distance, distance_count), prior in classes:
            group = first_rows.setdefault(operator, len(rows))
            rows.append((operator, source, part.offset, part.size, min_distance, distance_count, group))
            priors.append(prior * part.size / total_prior)
    statistics = np.zeros((len(rows), move_selection.STATISTIC_COUNT))
    statistics[:, move_selection.PRIOR] = priors
    statistics[:, move_selection.SCALE_WEIGHT] = [_get_scale_weight(*row) for row in rows]
    return np.array(rows, np.int64), statistics


def _get_scale_weight(
    operator: int, source: int, offset: int, size: int, min_distance: int, count: int, group: int
) -> float:
    """Short moves and small steps count little toward the typical increase, so that learning them does not cool."""
    if operator in (moves.STEP, moves.STEP_PAIR):
        return float(gene_moves.STEP_RATIO ** (2 - 2 * min_distance))
    if operator >= moves.CHANGE:
        return 1.0
    return 1e-3 + (source == moves.RANDOM) * (min_distance + count / 2) / size


_MoveClass = tuple[int, int, tuple[int, int], float]  # Operator, partner source, range of distances, and prior weight.


def _generate_order_classes(part: _Part) -> Iterator[_MoveClass]:
    ranges = moves.list_distance_ranges(part.size - 1) or [(0, 1)]
    for operator, weight in _ORDER_OPERATOR_PRIORS.items():
        yield from ((operator, moves.RANDOM, item, weight * item[1] / max(1, part.size - 1)) for item in ranges)
        yield from ((operator, source, (0, 1), 0.15 * weight) for source in (moves.LEARNED, moves.LEARNED_TWICE))
    yield from ((moves.COPY_DONOR_ORDER, moves.DONOR, item, 0.1) for item in ranges)
    yield moves.COPY_DONOR_CYCLE, moves.DONOR, ranges[0], 0.2


def _generate_gene_classes(space: Space, part: _Part) -> Iterator[_MoveClass]:
    """The range of a class is of the number of genes, the level of a step, or the distance of a swap."""
    yield moves.CHANGE, moves.RANDOM, (1, 1), 4.0
    counts = moves.list_distance_ranges(max(2, part.size // 2), 2) if part.size > 1 else []
    yield from ((moves.CHANGE_SEVERAL, moves.RANDOM, item, 0.6 / item[0]) for item in counts)
    yield from ((moves.CHANGE_SEVERAL, moves.LEARNED, item, 1.6 / item[0]) for item in counts[:2])
    yield from ((moves.COPY_DONOR_GENES, moves.DONOR, item, 0.2) for item in [(1, 1), *counts])
    if isinstance(space, NumericSpace):
        low, high, gene_types = (column[part.offset : part.offset + part.size] for column in space.gene_bounds)
        max_range = ((high - low) * (gene_types != CATEGORICAL)).max()
        level_count = math.ceil(math.log(max_range, gene_moves.STEP_RATIO)) if max_range > 1 else 0
        for level in range(1, 1 + max(level_count, _REAL_STEP_LEVEL_COUNT * (REAL in gene_types))):
            yield moves.STEP, moves.RANDOM, (level, 1), 2.0
            yield moves.STEP_PAIR, moves.RANDOM, (level, 1), 0.5
    if part.is_exchangeable and part.size > 1:
        yield moves.CHANGE, moves.LEARNED, (1, 1), 0.7
        yield from ((moves.CHANGE_RUN, moves.RANDOM, item, 0.3 / item[0]) for item in counts)
        ranges = moves.list_distance_ranges(part.size - 1)
        for operator, weight in ((moves.SWAP_GENES, 1.0), (moves.SWAP_RUNS, 0.25)):
            yield from ((operator, moves.RANDOM, item, weight / len(ranges)) for item in ranges)
            yield operator, moves.LEARNED, (1, 1), 0.5 * weight


def _create_orderings(space: Space, parts: list[_Part], deme: DemeState) -> order_moves.Orderings | None:
    if not parts:
        return None
    tables = np.zeros((order_moves.LABEL + 1, space.word_count), np.int64)
    partners = np.zeros((space.word_count, order_moves.PARTNER_COUNT), np.int32)
    for offset, size, labels, _ in parts:
        tables[order_moves.LABEL, offset : offset + size] = labels
        partners[offset : offset + size] = (np.arange(size)[:, None] + 1 + np.arange(order_moves.PARTNER_COUNT)) % size
    return order_moves.Orderings(
        parts=np.array([part[:2] for part in parts], np.int64),
        sort_address=get_kernel_address(sort_keys, deme.genomes[0], tables[0]) if space.encoding == "numeric" else 0,
        has_repeated_items=any(len(np.unique(part.labels)) < part.size for part in parts),
        tables=tables,
        partners=partners,
    )


def _create_genes(space: Space) -> gene_moves.Genes:
    properties = np.zeros((0, gene_moves.CONDITION_VALUE + 1))
    if isinstance(space, NumericSpace):
        properties = np.column_stack([*space.gene_bounds, *space.get_conditions()]).astype(float)
    recent = np.tile(np.linspace(0, space.gene_count - 1, gene_moves.RECENT_COUNT).astype(np.int64), (3, 1))
    return gene_moves.Genes(space.encoding == "bits", properties, recent)
