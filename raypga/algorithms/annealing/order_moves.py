"""Moves on the orderings in a genome: a permutation, or the random keys that encode one inside a dict."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from raypga.algorithms.annealing.moves import (
    COPY_DONOR_CYCLE,
    COPY_DONOR_ORDER,
    INSERT,
    INVERT,
    LEARNED_TWICE,
    MOVE_REVERSED_BLOCK,
    OPERATOR,
    PART_OFFSET,
    PART_SIZE,
    PARTNER_SOURCE,
    RANDOM,
    SWAP_ITEMS,
    Move,
    draw_index_pair,
    hash_word,
)
from raypga.core.rng import generate_word, scale_to_integer
from raypga.core.state_arrays import Constant
from raypga.jit.decorators import compile_internal_kernel
from raypga.jit.function_pointers import call_address

U = np.uint64
PARTNER_COUNT = 8
# Rows of `Orderings.tables`, whose columns are the genome's words. Items and positions are relative to their part.
ORDER, POSITION, DONOR_ORDER, LABEL = range(4)


class Orderings(NamedTuple):
    parts: Constant[np.ndarray]  # The word offset and the size of each ordering.
    sort_address: int  # Of `sort_keys` if the genome holds random keys, or else 0.
    has_repeated_items: bool
    tables: np.ndarray
    partners: np.ndarray  # For each item, the items that were most recently adjacent to it.


@compile_internal_kernel(forceinline=True)
def _write_item(words: np.ndarray, key_scale: float, position: int, item: int) -> None:
    """`key_scale` is 1 / size for random keys, and 0 for a permutation."""
    if key_scale:
        words[U(item)] = np.float64((position + 0.5) * key_scale).view(np.uint64)
    else:
        words[U(position)] = item


@compile_internal_kernel
def add_partners(partners: np.ndarray, offset: int, item: int, other_item: int) -> None:
    """Move each of two adjacent items to the front of the other's partners."""
    for row, partner in ((U(offset + item), other_item), (U(offset + other_item), item)):
        displaced: Any = partner
        for column in range(PARTNER_COUNT):
            partners[row, column], displaced = displaced, np.int64(partners[row, column])
            if displaced == partner:
                break


@compile_internal_kernel
def load_orderings(orderings: Orderings, genome: np.ndarray, table_row: int) -> None:
    """Decode `genome` into the row ORDER or DONOR_ORDER. Its keys become canonical, so that moves can merge."""
    for part in range(len(orderings.parts)):
        offset, size = orderings.parts[part, 0], orderings.parts[part, 1]
        words, order, scale = (
            genome[offset : offset + size],
            orderings.tables[table_row, offset : offset + size],
            1.0 / size,
        )
        if orderings.sort_address:
            call_address(orderings.sort_address, None, (words, order))
        for position in range(size):
            if orderings.sort_address:
                _write_item(words, scale, position, order[position])
            else:
                order[position] = words[position]
            if table_row == ORDER:
                orderings.tables[POSITION, U(offset + order[position])] = position
            elif position:
                add_partners(orderings.partners, offset, order[position - 1], order[position])


@compile_internal_kernel
def learn_adjacencies(order: np.ndarray, partners: np.ndarray, move_class: np.ndarray, move: np.ndarray) -> None:
    """Record the adjacencies that a move on `order` creates. `move` holds its four integers."""
    offset, start, end, middle, reversal = move_class[PART_OFFSET], move[0], move[1], move[2], move[3]
    if move_class[OPERATOR] == SWAP_ITEMS and end > start + 1:
        ends = (end, start + 1, end - 1, start, start)
    elif move_class[OPERATOR] <= INVERT:
        ends = (end, end, end, end, start)
    else:
        first, second = (end, middle) if reversal == 1 else (middle, end)
        third, fourth = (middle - 1, start) if reversal == 2 else (start, middle - 1)
        ends = (first, first, second, third, fourth)
    for left, right in ((start - 1, ends[0]), (ends[0], ends[1]), (ends[2], ends[3]), (ends[4], end + 1)):
        if 0 <= left != right < move_class[PART_SIZE]:
            add_partners(partners, offset, order[U(offset + left)], order[U(offset + right)])


@compile_internal_kernel(forceinline=True)
def draw_order_move(tables: np.ndarray, partners: np.ndarray, move_class: np.ndarray, rng: np.ndarray) -> Move:
    """Return a move on the positions `start` to `end`.

    A block move rotates that range so that the item at `middle` comes first. It reverses the first of the resulting
    two blocks if `reversal` is 1, and the second if it is 2.
    """
    operator, offset, size = move_class[OPERATOR], move_class[PART_OFFSET], move_class[PART_SIZE]
    order, word = tables[ORDER, offset:], generate_word(rng)
    is_learned = move_class[PARTNER_SOURCE] != RANDOM and operator < COPY_DONOR_ORDER
    if is_learned:  # The item at `index` becomes adjacent to the one at `target`.
        index = scale_to_integer(word >> U(32), size)
        partner = partners[U(offset + order[U(index)]), (word >> U(1)) % U(PARTNER_COUNT)]
        if move_class[PARTNER_SOURCE] == LEARNED_TWICE:
            partner = partners[U(offset + partner), (word >> U(4)) % U(PARTNER_COUNT)]
        target, is_after = tables[POSITION, U(offset + partner)], np.int64(word & U(1))
    else:
        index, target = draw_index_pair(move_class, rng)
        is_after = np.int64(target > index)
    start, end, middle, reversal = min(index, target), max(index, target), np.int64(0), np.int64(0)
    if operator == SWAP_ITEMS:
        target += is_learned * (2 * is_after - 1)
        start, end = min(index, target), max(index, target)
    elif operator == INVERT:
        start, end = start + (is_learned & is_after), end - (is_learned & (1 - is_after))
    elif operator < COPY_DONOR_ORDER:
        extent = (
            0
            if operator == INSERT
            else 1 + scale_to_integer(word << U(16), 1 + (size >> ((word >> U(16)) % U(4) + U(2))))
        )
        is_reversed = np.int64(operator == MOVE_REVERSED_BLOCK)
        first = index - extent * (np.int64(is_after == is_reversed) if is_learned else is_after)
        gap = target + is_after
        if gap > first + extent + 1:
            start, end, middle, reversal = first, gap - 1, first + extent + 1, 2 * is_reversed
        elif gap < first:
            start, end, middle, reversal = gap, first + extent, first, is_reversed
        else:
            end = start
    if not 0 <= start < end < size:
        return U(0), start, end, middle, reversal
    # The hash covers the items that determine the move's effect, and is equal for a move and its inverse.
    key = hash_word(order[U(start)]) + hash_word(order[U(end)])
    if operator == SWAP_ITEMS:
        key += U(start + end)
    elif operator < COPY_DONOR_ORDER:
        key += hash_word(order[U(start - 1 if start else size - 1)]) + hash_word(
            order[U(end + 1 if end + 1 < size else 0)]
        )
        if operator != INVERT:
            key += hash_word(order[U(middle)]) + hash_word(order[U(middle - 1)]) + U(reversal)
    if operator == COPY_DONOR_CYCLE:
        key = hash_word(order[U(start)])
    return hash_word(key + U(64 * offset + (operator if end > start + 1 else 0))) | U(1), start, end, middle, reversal


@compile_internal_kernel(forceinline=True)
def apply_order_move(orderings: Orderings, move_class: np.ndarray, move: Move, genome: np.ndarray) -> bool:
    """Apply `move` to a copy of the current genome. Return False, with `genome` unusable, if x is unchanged."""
    operator, offset, size = move_class[OPERATOR], move_class[PART_OFFSET], move_class[PART_SIZE]
    tables, scale, (_, start, end, middle, reversal) = (
        orderings.tables,
        1.0 / size if orderings.sort_address else 0.0,
        move,
    )
    words = genome[offset:]
    order, labels, difference = tables[ORDER, offset:], tables[LABEL, offset:], 0
    if operator == SWAP_ITEMS:
        _write_item(words, scale, start, order[U(end)])
        _write_item(words, scale, end, order[U(start)])
        return bool(labels[U(order[U(start)])] != labels[U(order[U(end)])])
    if operator >= COPY_DONOR_ORDER:
        position = start
        for index in range(size):
            item = tables[DONOR_ORDER, offset + (position if operator == COPY_DONOR_CYCLE else index)]
            source = tables[POSITION, offset + item]
            if operator == COPY_DONOR_CYCLE or start <= source <= end:
                _write_item(words, scale, position, item)
                difference |= labels[item] ^ labels[order[position]]
                position = source if operator == COPY_DONOR_CYCLE else position + 1
                if position == start:
                    break
        return difference != 0
    position = start
    middle, reversal = (start, 1) if operator == INVERT else (middle, reversal)
    for first, last, is_reversed in ((middle, end, reversal == 1), (start, middle - 1, reversal == 2)):
        source, step, count = last if is_reversed else first, 1 - 2 * is_reversed, last - first + 1
        for index in range(count):
            _write_item(words, scale, position + index, order[U(source + step * index)])
        if orderings.has_repeated_items:
            for index in range(count):
                difference |= labels[order[source + step * index]] ^ labels[order[position + index]]
        position += count
    return difference != 0 or not orderings.has_repeated_items
