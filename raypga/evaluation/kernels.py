"""Evaluators for jitted functions. Each evaluates a deme's candidates up to `stop_row`, inside compiled code."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from raypga.core.deme import EVALUATED_COUNT, MUTATE_AND_IMPROVE, NO_OPERATORS, OPERATOR_SEED, DemeState
from raypga.core.population import copy_row
from raypga.core.rng import reseed_rng
from raypga.jit.decorators import compile_internal_kernel, compile_noalloc_kernel
from raypga.jit.function_pointers import call_address, release_array
from raypga.jit.overloads import count_values, get_value, is_inexact_integer


class CompiledCallback(NamedTuple):
    """A user's jitted function: its address, a value of its return type, and its trailing arguments."""

    address: int
    return_prototype: Any
    extra_arguments: tuple[Any, ...]


class Decoder(NamedTuple):
    """A space's `decode(settings, genomes, start_row, output_buffer)` kernel, and the one-row matrix that it fills."""

    address: int
    settings: Any
    output_buffer: np.ndarray
    # The buffer as the argument of a fitness: a view, or for a record its address, which is how numba passes one.
    argument: Any


class OperatorContext(NamedTuple):
    """What the user's operators need: the space's `encode` kernel, scratch buffers, and their generator's state."""

    encode_address: int
    genome: np.ndarray
    mate: np.ndarray
    child: np.ndarray
    rng: np.ndarray


class InvalidReturnError(TypeError):
    """A user's function returned an invalid value. `on_error` does not apply to it."""


class UncheckedValueError(InvalidReturnError):
    """A jitted fitness returned a value that the Python evaluator has to check and describe."""


@compile_internal_kernel(forceinline=True)
def _decode_genome(decoder: Decoder, genomes: np.ndarray, row: int) -> None:
    call_address(decoder.address, None, (decoder.settings, genomes, row, decoder.output_buffer))


@compile_internal_kernel
def _store_child(decoder: Decoder, context: OperatorContext, returned: np.ndarray) -> None:
    """Encode an operator's result, and decode it again so that the next function gets a member of the space."""
    x = context.child[0]  # Not the operator's argument, of which `returned` may be a view.
    if len(returned) != len(x):
        raise InvalidReturnError("an operator returned a genome of the wrong length")
    for gene in range(len(x)):
        x[gene] = returned[gene]
    release_array(returned)
    if not call_address(context.encode_address, True, (decoder.settings, x, context.genome[0])):
        raise InvalidReturnError("an operator returned a genome that is not in the space")
    _decode_genome(decoder, context.genome, np.int64(0))


@compile_noalloc_kernel
def evaluate_candidates(
    deme: DemeState,
    stop_row: int,
    pause_flag: np.ndarray,
    signs: np.ndarray,
    decoder: Decoder,
    fitness: CompiledCallback,
    constraints: CompiledCallback | None,
    context: OperatorContext | None,
    crossover: CompiledCallback | None,
    mutation: CompiledCallback | None,
    improve: CompiledCallback | None,
) -> None:
    counters, scores, x = deme.counters, deme.candidate_scores, decoder.output_buffer[0]
    for row in range(counters[EVALUATED_COUNT], stop_row):
        if pause_flag[0]:
            return
        _decode_genome(decoder, deme.candidates, row)
        if context is not None:
            mate = deme.mate_indices[row]
            copy_row(deme.candidates, row, context.genome, 0)
            reseed_rng(context.rng, np.uint64(counters[OPERATOR_SEED] + row), 0)
            if crossover is not None:  # noqa: SIM102 - numba prunes only a bare test for None.
                if mate >= 0:
                    call_address(decoder.address, None, (decoder.settings, deme.genomes, mate, context.mate))
                    parents = (x, context.mate[0])
                    _store_child(
                        decoder,
                        context,
                        call_address(
                            crossover.address, crossover.return_prototype, parents + crossover.extra_arguments
                        ),
                    )
            if mutation is not None:  # noqa: SIM102
                if mate >= MUTATE_AND_IMPROVE:
                    _store_child(
                        decoder,
                        context,
                        call_address(mutation.address, mutation.return_prototype, (x,) + mutation.extra_arguments),
                    )
            if improve is not None:  # noqa: SIM102
                if mate != NO_OPERATORS:
                    _store_child(
                        decoder,
                        context,
                        call_address(improve.address, improve.return_prototype, (x,) + improve.extra_arguments),
                    )
        values = call_address(fitness.address, fitness.return_prototype, (decoder.argument,) + fitness.extra_arguments)
        if count_values(values) != scores.shape[1] - 1:
            raise UncheckedValueError("the count of values differs from `objectives`")
        for objective in range(count_values(values)):
            if is_inexact_integer(get_value(values, objective)):
                release_array(values)
                raise UncheckedValueError("the fitness returned an integer that float64 cannot hold exactly")
            scores[np.uint64(row), np.uint64(1 + objective)] = signs[np.uint64(objective)] * get_value(
                values, objective
            )
        release_array(values)
        violation = 0.0
        if context is not None:
            copy_row(context.genome, 0, deme.candidates, row)
        if constraints is not None:
            _decode_genome(decoder, deme.candidates, row)  # The fitness may have changed its argument.
            excesses = call_address(
                constraints.address, constraints.return_prototype, (decoder.argument,) + constraints.extra_arguments
            )
            for index in range(count_values(excesses)):
                excess = get_value(excesses, index)
                violation += 0.0 if excess <= 0.0 else excess  # NaN propagates.
            release_array(excesses)
        scores[np.uint64(row), 0] = violation
        counters[EVALUATED_COUNT] = row + 1


@compile_noalloc_kernel
def evaluate_encoded_candidates(
    deme: DemeState, stop_row: int, pause_flag: np.ndarray, sign: float, fitness: CompiledCallback
) -> None:
    """For a fitness that reads encoded genomes, and takes a range of them in one call."""
    start_row = deme.counters[EVALUATED_COUNT]
    call_address(
        fitness.address,
        None,
        (deme.candidates[start_row:stop_row], deme.candidate_scores[start_row:stop_row], sign)
        + fitness.extra_arguments,
    )
    deme.counters[EVALUATED_COUNT] = stop_row
