"""Selects the crossover and mutation kernel of an encoding, for every algorithm that uses those operators."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from raypga.core.deme import MUTATE_AND_IMPROVE, DemeState
from raypga.core.population import copy_row
from raypga.core.rng import draw_uniform
from raypga.jit.decorators import compile_internal_kernel, compile_noalloc_kernel
from raypga.jit.function_pointers import call_address, get_kernel_address
from raypga.operators import binary, composite, numeric, permutation
from raypga.spaces.base import Segment
from raypga.spaces.numeric import CATEGORICAL, REAL
from raypga.spaces.permutation import Permutation, RandomKeys, sort_keys
from raypga.spaces.subset import Subset, decode_subset


class Variation(NamedTuple):
    """The address and parameters of a kernel `(operators, genomes, parents, children, rng)`.

    The kernel recombines each consecutive pair of `parents` (int32 row indices into `genomes`) and mutates the
    children. It writes two children per pair, or only the first if `children` has half as many rows as `parents`.
    """

    address: int
    operators: Any
    custom_crossover_rate: float  # User-defined operators run later, immediately before the evaluation.
    has_custom_mutation: bool


@compile_noalloc_kernel(forceinline=True)
def generate_offspring(
    variation: Variation, genomes: np.ndarray, parents: np.ndarray, children: np.ndarray, rng: np.ndarray
) -> None:
    call_address(variation.address, None, (variation.operators, genomes, parents, children, rng))


@compile_noalloc_kernel(forceinline=True)
def draw_mate_index(variation: Variation, other_parent: int, rng: np.ndarray) -> int:
    """Return `other_parent` if the user-defined crossover applies to a child, or else the code for mutation only."""
    rate = variation.custom_crossover_rate
    return np.int64(other_parent) if rate > 0.0 and draw_uniform(rng) < rate else MUTATE_AND_IMPROVE  # type: ignore[return-value]


class _NoOperators(NamedTuple):
    mutation_rate: float = 0.0  # Every operator record has this field, which a cooling schedule sets.


@compile_internal_kernel
def copy_parents(
    operators: _NoOperators, genomes: np.ndarray, parents: np.ndarray, children: np.ndarray, rng: np.ndarray
) -> None:
    """The `Variation` kernel for any encoding when both crossover and mutation are disabled."""
    stride = 1 if len(children) == len(parents) else 2
    for child in range(len(parents) // stride):
        copy_row(genomes, parents[stride * child], children, child)


def _list_parts(space: Any, part_class: Any) -> list[Segment]:
    """Return the variables of `space` that are instances of `part_class`, except permutations of one item."""
    segments = (segment for segment in space.list_segments() if isinstance(segment.space, part_class))
    return [segment for segment in segments if isinstance(segment.space, Subset) or segment.space.gene_count > 1]


def is_mostly_permutation(space: Any) -> bool:
    """Whether at least half of the genes belong to permutations."""
    return bool(
        2 * sum(item.gene_count for item, _ in _list_parts(space, Permutation | RandomKeys)) >= space.gene_count
    )


def get_operator_names(space: Any) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the names of the crossovers and of the mutations that apply to `space`, each with the default first.

    In a dict, a name applies to the parts that support it, and the other parts keep their defaults.
    """
    if space.encoding == "bits":
        return ("two_point", "one_point", "uniform"), ("flip",)
    order_crossovers, order_mutations = tuple(permutation.CROSSOVERS), ("swap", "insert", "inversion")
    if space.encoding == "permutation":
        return order_crossovers, ("mixed", *order_mutations)
    if (space.gene_bounds.gene_types == CATEGORICAL).all():
        return ("uniform",) if isinstance(space, Subset) else ("uniform", "one_point", "two_point"), ("reset",)
    if not _list_parts(space, RandomKeys):
        order_crossovers = order_mutations = ()  # type: ignore[assignment]
    return ("sbx", "one_point", "two_point", "uniform", *order_crossovers), (*numeric.MUTATIONS, *order_mutations)


class OperatorSettings(NamedTuple):
    """The built-in operators. The name of one whose rate is 0 is ignored."""

    crossover: str
    crossover_rate: float
    mutation: str
    mutation_rate: float


def bind_operators(space: Any, deme: DemeState, settings: OperatorSettings) -> tuple[int, Any]:
    """Return the address of a `Variation` kernel, and its parameters."""
    if not (settings.crossover_rate or settings.mutation_rate) or (
        space.encoding == "permutation" and space.gene_count == 1
    ):
        return _bind_kernel(copy_parents, _NoOperators(), deme)
    if space.encoding == "bits":
        index = binary.CROSSOVERS.index(settings.crossover) if settings.crossover_rate else 0
        operators = binary.BinaryOperators(space.gene_count, index, settings.crossover_rate, settings.mutation_rate)
        return _bind_kernel(binary.generate_binary_offspring, operators, deme)
    if space.encoding == "permutation":
        return _bind_permutation_operators(space.gene_count, deme, settings)
    if _list_parts(space, RandomKeys | Subset):
        return _bind_composite_operators(space, deme, settings)
    return _bind_numeric_operators(space, deme, settings)


def _bind_kernel(function: Any, operators: Any, deme: DemeState) -> tuple[int, Any]:
    arguments = (operators, deme.genomes, np.empty(0, np.int32), deme.candidates, deme.rng)
    return get_kernel_address(function, *arguments), operators


def _bind_permutation_operators(max_size: int, deme: DemeState, settings: OperatorSettings) -> tuple[int, Any]:
    """If `max_size` is 0, compile nothing and return the address 0."""
    scratch, row = np.zeros(permutation.SCRATCH_PER_ITEM * max_size, np.int32), deme.genomes[0]
    addresses: Any = (0, 0, 0)
    if settings.crossover_rate and max_size:
        functions = permutation.CROSSOVERS.get(settings.crossover, permutation.CROSSOVERS["mixed"])
        addresses = tuple(get_kernel_address(function, row, row, row, scratch, deme.rng) for function in functions)
    index = permutation.MUTATIONS.index(settings.mutation if settings.mutation in permutation.MUTATIONS else "mixed")
    operators = permutation.PermutationOperators(
        addresses, settings.crossover_rate, index, settings.mutation_rate, scratch
    )
    return _bind_kernel(permutation.generate_permutation_offspring, operators, deme) if max_size else (0, operators)


def _bind_numeric_operators(space: Any, deme: DemeState, settings: OperatorSettings) -> tuple[int, Any]:
    low, high, gene_types = space.gene_bounds
    operators = numeric.NumericOperators(
        low=low,
        high=high,
        is_integer=gene_types != REAL,
        is_categorical=gene_types == CATEGORICAL,
        is_all_real=bool((gene_types == REAL).all()),
        crossover=numeric.CROSSOVERS.index(settings.crossover if settings.crossover in numeric.CROSSOVERS else "sbx"),
        crossover_rate=settings.crossover_rate,
        reset_fraction=numeric.MUTATIONS.get(settings.mutation, numeric.MUTATIONS["mixed"]),
        mutation_rate=settings.mutation_rate,
    )
    return _bind_kernel(numeric.generate_numeric_offspring, operators, deme)


def _bind_composite_operators(space: Any, deme: DemeState, settings: OperatorSettings) -> tuple[int, Any]:
    row, items, parts = deme.genomes[0], np.zeros(0, np.int64), []
    for variable, offset in _list_parts(space, RandomKeys | Subset):
        if isinstance(variable, Subset):
            parts.append((offset, variable.count, variable.size, get_kernel_address(decode_subset, 0, row, items)))
        else:
            parts.append((offset, variable.gene_count, 0, get_kernel_address(sort_keys, row, items)))
    max_size = max((variable.gene_count for variable, _ in _list_parts(space, RandomKeys)), default=0)
    operators = composite.CompositeOperators(
        *_bind_numeric_operators(space, deme, settings),
        *_bind_permutation_operators(max_size, deme, settings),
        parts=np.array(parts, np.int64),
        mutation_rate=settings.mutation_rate,
    )
    return _bind_kernel(composite.generate_composite_offspring, operators, deme)
