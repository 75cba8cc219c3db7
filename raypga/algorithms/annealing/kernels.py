"""The ask and tell kernels of `Annealing`.

`orderings` and `genes` are separate arguments of the inner functions, since numba drops the branch of one that is None.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from raypga.algorithms.annealing.gene_moves import apply_gene_move, draw_gene_move, learn_genes
from raypga.algorithms.annealing.move_selection import SCALE_WEIGHT, SCHEDULE_LENGTH, record_outcome, update_schedule
from raypga.algorithms.annealing.moves import CHANGE, COPY_DONOR_ORDER, OPERATOR, hash_word
from raypga.algorithms.annealing.order_moves import (
    DONOR_ORDER,
    ORDER,
    apply_order_move,
    draw_order_move,
    learn_adjacencies,
    load_orderings,
)
from raypga.algorithms.annealing.state import (
    BASE_SERIAL,
    BATCHES_PER_GENERATION,
    CHECKSUM,
    CLOCK,
    CYCLE_END,
    CYCLE_START,
    DONOR_ROW,
    GENERATION_END,
    HAS_DONOR,
    HAS_LATE_RESULTS,
    HAS_MERGED,
    HISTORY_LENGTH,
    IS_QUENCHING,
    LOADED_SERIAL,
    MEMORY_SLOT,
    MERGED_ALLOWANCE,
    MERGED_CLASS,
    MERGED_ROW,
    MOVE_CLASS,
    MOVE_START,
    NEXT_UPDATE,
    PASS_RATE,
    PENALTY_WEIGHT,
    PROPOSAL_COUNT,
    SERIAL,
    TEMPERATURE,
    TYPICAL_INCREASE,
    UNKNOWN_CLASS,
    AnnealingState,
)
from raypga.algorithms.annealing.temperature import adapt_penalty, record_increase, update_temperature
from raypga.core.deme import BATCH_SIZE, CONVERGENCE_STATUS, POPULATION_CHANGED, STAGNATED, DemeState
from raypga.core.population import copy_row, is_same_row
from raypga.core.rng import draw_integer, draw_uniform
from raypga.core.scores import is_better
from raypga.jit.decorators import compile_internal_kernel

U = np.uint64
_QUENCH_FRACTION = 0.04  # Of a cycle. It descends from the best solution.
_PASSES_PER_BATCH = 0.4  # A batch grows until about this many of its candidates pass.
_STRICT_DRAW_COUNT = 6  # After this many draws of delayed moves, one whose delay ends soon is allowed.
_TIE_CLOCK_STEP = 0.09
_NEAR_MISS_FRACTION = 0.5  # Of the typical increase. A rejected move below it still suggests its adjacencies.
_REWARD_MEMORY = 0.35  # As a fraction of the proposals so far.
_INCREASE_MEMORY = 0.05
_URGENCY_DIVISOR = 80
_MAX_DRAW_COUNT = 64
_MAX_UPDATE_INTERVAL = 1024
_MAX_CLOCK = 2.0**20  # Retry times are float32.
_ROUNDING_ERROR = 1e-14  # Relative. A smaller change is a tie, such as a sum in another order.
_RING_MASK = HISTORY_LENGTH - 1
_INCREASE_RANK, _TIE_RANK = 1.0, 2.0


@compile_internal_kernel(forceinline=True)
def _compute_change(
    scores: np.ndarray, row: int, base_scores: np.ndarray, base_row: int, penalty_weight: float
) -> float:
    """Return the penalised value of `row` minus that of `base_row`. Equal infinities cancel."""
    violation, base_violation = scores[U(row), 0], base_scores[U(base_row), 0]
    value, base_value = scores[U(row), 1], base_scores[U(base_row), 1]
    change = value - base_value
    if value == base_value or abs(change) < _ROUNDING_ERROR * abs(value):
        change = 0.0
    if violation != base_violation:
        change += (penalty_weight if penalty_weight else 1.0) * (violation - base_violation)
    return change if change == change else violation - base_violation  # type: ignore[no-any-return]


@compile_internal_kernel
def _compute_checksum(genome: np.ndarray) -> int:
    checksum = U(0)
    for word in genome:
        checksum = hash_word(checksum ^ word ^ (word >> U(32)))
    return np.int64(checksum)  # type: ignore[return-value]


@compile_internal_kernel
def ask(deme: DemeState, state: AnnealingState) -> int:
    """Write the merged genome, if any, and neighbours of the current solution: more if few are likely to pass."""
    counters, scalars, size = state.counters, state.scalars, len(deme.genomes)
    count, serial = counters[PROPOSAL_COUNT], counters[SERIAL]
    has_new_donor = False
    if deme.counters[POPULATION_CHANGED]:
        deme.counters[POPULATION_CHANGED] = 0
        has_new_donor = _read_population(
            deme.genomes, deme.scores, deme.best_genome, state.genomes, state.scores, counters, scalars[PENALTY_WEIGHT]
        )
    if count >= counters[NEXT_UPDATE]:
        length = counters[CYCLE_END] - counters[CYCLE_START]
        if count >= counters[CYCLE_END]:
            length *= 2
            counters[CYCLE_START], counters[CYCLE_END] = count, count + length
        progress = (count - counters[CYCLE_START]) / length / (1.0 - _QUENCH_FRACTION)
        interval, age = min(16 + min(count // 8, length // 64), _MAX_UPDATE_INTERVAL), min(count, length)
        counters[NEXT_UPDATE] = min(count + interval, counters[CYCLE_END])
        if state.occupied_bins[0]:
            decay = 1.0 - interval / (interval + 200 + _INCREASE_MEMORY * age)
            update_temperature(state.histogram, state.occupied_bins, scalars, progress, decay)
        decay = 1.0 - interval / (interval + 100 + _REWARD_MEMORY * age)
        update_schedule(
            state.statistics, state.move_classes, state.schedule, counters[HAS_DONOR], decay, draw_uniform(deme.rng)
        )
        is_quench_start, counters[IS_QUENCHING] = progress >= 1.0 and not counters[IS_QUENCHING], progress >= 1.0
        if is_quench_start and is_better(deme.best_score, 0, state.scores, counters[SERIAL] & _RING_MASK):
            _append_solution(deme.best_genome, deme.best_score, np.int64(0), state.genomes, state.scores, counters)
        if scalars[CLOCK] > _MAX_CLOCK:
            for slot in range(len(state.retry_times)):
                state.retry_times[slot] = 0.0
            scalars[CLOCK] = 0.0
    if counters[SERIAL] != serial:
        scalars[CLOCK] += state.gene_count
    if count >= counters[GENERATION_END]:
        counters[GENERATION_END] = min(count + BATCHES_PER_GENERATION * size, counters[CYCLE_END])
    multiple = max(1, int(_PASSES_PER_BATCH / (scalars[PASS_RATE] * size + 1e-3)))
    row_count = min(multiple * size, len(deme.candidates), counters[GENERATION_END] - count)
    _write_candidates(deme.candidates, deme.rng, state, state.orderings, state.genes, row_count, has_new_donor)
    return row_count  # type: ignore[no-any-return]


@compile_internal_kernel(forceinline=True)
def _append_solution(
    genomes: np.ndarray,
    scores: np.ndarray,
    row: int,
    ring_genomes: np.ndarray,
    ring_scores: np.ndarray,
    counters: np.ndarray,
) -> None:
    """Make `row` the current solution."""
    counters[SERIAL] += 1
    copy_row(genomes, row, ring_genomes, counters[SERIAL] & _RING_MASK)
    copy_row(scores, row, ring_scores, counters[SERIAL] & _RING_MASK)


@compile_internal_kernel
def _read_population(
    genomes: np.ndarray,
    scores: np.ndarray,
    best_genome: np.ndarray,
    ring_genomes: np.ndarray,
    ring_scores: np.ndarray,
    counters: np.ndarray,
    penalty_weight: float,
) -> bool:
    """Of the current solution and the best new individual, continue from the better and make the other the donor.

    Return whether there is a new donor. The first population provides none.
    """
    current_row, best_row, is_first = counters[SERIAL] & _RING_MASK, int(np.int64(-1)), counters[SERIAL] == 0
    for row in range(len(scores)):
        if not is_first and is_same_row(genomes, row, ring_genomes, current_row):
            copy_row(scores, row, ring_scores, current_row)  # A noisy fitness has re-evaluated it.
        elif is_first or not is_same_row(genomes, row, best_genome, np.int64(0)):
            best_row = row if best_row < 0 or is_better(scores, row, scores, best_row) else best_row
    if best_row < 0:
        return False
    copy_row(genomes, best_row, ring_genomes, np.int64(DONOR_ROW))
    if is_first or _compute_change(scores, best_row, ring_scores, current_row, penalty_weight) < 0.0:
        copy_row(ring_genomes, current_row, ring_genomes, np.int64(DONOR_ROW))
        _append_solution(genomes, scores, best_row, ring_genomes, ring_scores, counters)
    counters[HAS_DONOR] = not is_first
    return not is_first


@compile_internal_kernel(forceinline=True)
def _write_candidates(
    candidates: np.ndarray,
    rng: np.ndarray,
    state: AnnealingState,
    orderings: Any,
    genes: Any,
    row_count: int,
    has_new_donor: bool,
) -> None:
    counters, genomes, retry_times, clock = state.counters, state.genomes, state.retry_times, state.scalars[CLOCK]
    current_row = counters[SERIAL] & _RING_MASK
    if orderings is not None:
        if has_new_donor:
            load_orderings(orderings, genomes[DONOR_ROW], np.int64(DONOR_ORDER))
        if counters[LOADED_SERIAL] != counters[SERIAL]:
            counters[LOADED_SERIAL] = counters[SERIAL]
            load_orderings(orderings, genomes[current_row], np.int64(ORDER))
    for row in range(row_count):
        proposal, candidate = (
            state.proposals[U((counters[PROPOSAL_COUNT] + row) & (len(state.proposals) - 1))],
            candidates[row],
        )
        has_changed, draw_count, slack = counters[HAS_MERGED] != 0, 0, 0.0
        if has_changed:
            copy_row(genomes, np.int64(MERGED_ROW), candidates, row)
            counters[HAS_MERGED], proposal[MOVE_CLASS] = 0, MERGED_CLASS
        while not has_changed:
            draw_count += 1
            if draw_count > _MAX_DRAW_COUNT:  # The space may have one member. Its evaluations still use up the budget.
                copy_row(genomes, current_row, candidates, row)
                proposal[MOVE_CLASS] = UNKNOWN_CLASS
                break
            slack = 2.0 * slack + 0.5 * (draw_count > _STRICT_DRAW_COUNT)
            class_index = np.int64(state.schedule[U(draw_integer(rng, np.int64(SCHEDULE_LENGTH)))])
            move_class = state.move_classes[U(class_index)]
            is_ordering = move_class[OPERATOR] < CHANGE
            move = (U(0), np.int64(0), np.int64(0), np.int64(0), np.int64(0))
            if orderings is not None:  # noqa: SIM102 - numba prunes only a bare test for None.
                if is_ordering:
                    move = draw_order_move(orderings.tables, orderings.partners, move_class, rng)
            if genes is not None:  # noqa: SIM102
                if not is_ordering:
                    move = draw_gene_move(genes, move_class, genomes[U(current_row)], rng)
            slot = (move[0] >> U(40)) & U(len(retry_times) - 1)
            if move[0] == 0 or abs(retry_times[slot]) > clock + slack:
                continue
            copy_row(genomes, current_row, candidates, row)
            if orderings is not None:  # noqa: SIM102
                if is_ordering:
                    has_changed = apply_order_move(orderings, move_class, move, candidate)
            if genes is not None:  # noqa: SIM102
                if not is_ordering:
                    has_changed = apply_gene_move(
                        genes, move_class, move, candidate, genomes[U(current_row)], genomes[DONOR_ROW], rng
                    )
            retry_times[slot] = math.copysign(clock + 1.0, retry_times[slot])
            proposal[MOVE_CLASS], proposal[MEMORY_SLOT] = class_index, slot
            proposal[MOVE_START], proposal[MOVE_START + 1] = move[1], move[2]
            proposal[MOVE_START + 2], proposal[MOVE_START + 3] = move[3], move[4]
        proposal[BASE_SERIAL] = counters[SERIAL]
        if counters[HAS_LATE_RESULTS]:
            proposal[CHECKSUM] = _compute_checksum(candidate)


@compile_internal_kernel
def _find_proposal(proposals: np.ndarray, genome: np.ndarray, serial: int) -> int:
    """Return the index of the proposal of `genome`, or -1 if there is none whose base is still in the ring."""
    checksum = _compute_checksum(genome)
    for index in range(len(proposals)):
        if proposals[index, CHECKSUM] == checksum and serial - proposals[index, BASE_SERIAL] < HISTORY_LENGTH - 1:
            return index
    return -1


@compile_internal_kernel(forceinline=True)
def _learn_move(
    orderings: Any, genes: Any, move_class: np.ndarray, move: np.ndarray, has_passed: bool, slot: int
) -> None:
    if orderings is not None:  # noqa: SIM102
        if move_class[OPERATOR] < COPY_DONOR_ORDER:
            learn_adjacencies(orderings.tables[ORDER], orderings.partners, move_class, move)
    if genes is not None:
        learn_genes(genes.recent, move_class, move, has_passed, slot)


@compile_internal_kernel
def merge_changes(base: np.ndarray, changed: np.ndarray, merged: np.ndarray, is_packed: bool) -> bool:
    """Apply the changes from `base` to `changed` to `merged`, unless that differs from `base` in any of those genes.

    The changed positions of an ordering then hold the same items in both, so the result is a valid ordering.
    """
    overlap, all_changes = U(0), U(0)
    for word in range(len(base)):
        change = changed[word] ^ base[word]
        overlap |= (merged[word] ^ base[word]) & (change if is_packed else U(0) - U(change != 0))
        all_changes |= change
    if overlap or not all_changes:
        return False
    for word in range(len(base)):
        merged[word] ^= changed[word] ^ base[word]
    return True


@compile_internal_kernel
def tell(deme: DemeState, state: AnnealingState) -> bool:
    """Test each candidate against the solution that it came from, and accept one that passes.

    The other moves that pass, except ties, are merged with it for the next batch to evaluate.
    """
    counters, scalars, proposals, passed = state.counters, state.scalars, state.proposals, state.passed
    genomes, scores, row_count = state.genomes, deme.candidate_scores, deme.counters[BATCH_SIZE]
    current_row, temperature = counters[SERIAL] & _RING_MASK, scalars[TEMPERATURE]
    if state.is_constrained:
        time_scale = state.gene_count
        if deme.best_score[0, 0]:  # Until a solution is feasible, the weight grows faster as the cycle nears its end.
            time_scale = min(time_scale, 1 + (counters[CYCLE_END] - counters[PROPOSAL_COUNT]) // _URGENCY_DIVISOR)
        violation, value = state.scores[current_row, 0], state.scores[current_row, 1]
        adapt_penalty(scalars, scores[:row_count], violation, value, time_scale)
    pass_count, change_count, accepted_row, accepted_rank = 0, 0, int(np.int64(-1)), math.inf
    for row in range(row_count):
        index = (counters[PROPOSAL_COUNT] + row) & (len(proposals) - 1)
        if counters[HAS_LATE_RESULTS]:
            index = _find_proposal(proposals, deme.candidates[row], counters[SERIAL])
        proposal = proposals[index]
        class_index = proposal[MOVE_CLASS] if index >= 0 else UNKNOWN_CLASS
        base_row = proposal[BASE_SERIAL] & _RING_MASK if index >= 0 else current_row
        change = _compute_change(scores, row, state.scores, base_row, scalars[PENALTY_WEIGHT])
        has_passed = change <= (scalars[MERGED_ALLOWANCE] if class_index == MERGED_CLASS else 0.0)
        if not has_passed and class_index != MERGED_CLASS and change < math.inf:
            weight = state.statistics[U(class_index), SCALE_WEIGHT] if class_index >= 0 else 1e-3
            record_increase(state.histogram, state.occupied_bins, scalars, change, weight)
            has_passed = change < 10.0 * temperature and draw_uniform(deme.rng) < math.exp(-change / temperature)
        if class_index >= 0:
            move_class, slot = state.move_classes[U(class_index)], U(proposal[MEMORY_SLOT])
            span, statistics = proposal[MOVE_START + 1] - proposal[MOVE_START], state.statistics[U(class_index)]
            retry_time = np.float64(state.retry_times[slot])
            state.retry_times[slot] = record_outcome(
                statistics, move_class, scalars, retry_time, span, change, has_passed
            )
            if base_row == current_row and (has_passed or change < _NEAR_MISS_FRACTION * scalars[TYPICAL_INCREASE]):
                _learn_move(state.orderings, state.genes, move_class, proposal[MOVE_START:], has_passed, index)
        if has_passed:
            pass_count += 1
            if change:
                passed[change_count, 0], passed[change_count, 1], passed[change_count, 2] = row, base_row, change
                change_count += 1
            # A decrease comes first, then an increase, then a tie. A neighbour of an earlier solution must decrease.
            rank = _compute_change(scores, row, state.scores, current_row, scalars[PENALTY_WEIGHT])
            if rank >= 0.0:
                rank = math.inf if base_row != current_row else _INCREASE_RANK if rank else _TIE_RANK
            if rank < accepted_rank:
                accepted_row, accepted_rank = row, rank
    scalars[PASS_RATE] += (pass_count - scalars[PASS_RATE] * row_count) / (200 + row_count)
    if accepted_row >= 0:
        _append_solution(deme.candidates, scores, accepted_row, genomes, state.scores, counters)
        scalars[CLOCK] += _TIE_CLOCK_STEP if accepted_rank == _TIE_RANK else 1.0
    if change_count > 1 or (change_count and passed[0, 1] != current_row):
        copy_row(genomes, counters[SERIAL] & _RING_MASK, genomes, np.int64(MERGED_ROW))
        scalars[MERGED_ALLOWANCE] = 0.0
        for item in range(change_count):
            row, base_row = int(passed[item, 0]), int(passed[item, 1])
            # An accepted neighbour of an earlier solution lacks the moves since then.
            changed = genomes[current_row] if row == accepted_row else deme.candidates[row]
            if merge_changes(genomes[base_row], changed, genomes[MERGED_ROW], state.is_packed):
                counters[HAS_MERGED] = 1
                scalars[MERGED_ALLOWANCE] += max(0.0, passed[item, 2])
    counters[PROPOSAL_COUNT] += row_count
    if counters[PROPOSAL_COUNT] < counters[GENERATION_END]:
        return False
    for row in range(len(deme.genomes)):  # The population, from which emigrants come: the best, then the current.
        source_row = counters[SERIAL] & _RING_MASK if row else 0
        copy_row(genomes if row else deme.best_genome, source_row, deme.genomes, row)
        copy_row(state.scores if row else deme.best_score, source_row, deme.scores, row)
    if counters[PROPOSAL_COUNT] >= counters[CYCLE_END]:
        deme.counters[CONVERGENCE_STATUS] = STAGNATED
    return True
