"""Link the user's functions, if all are jitted, into one compiled evaluator."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import numpy as np

from raypga.constraints import convert_constraints
from raypga.core.batch import OperatorInputs
from raypga.core.deme import COUNTER_COUNT, NO_OPERATORS, OPERATOR_SEED, DemeState
from raypga.errors import UsageError
from raypga.evaluation.kernels import (
    CompiledCallback,
    Decoder,
    OperatorContext,
    evaluate_candidates,
    evaluate_encoded_candidates,
)
from raypga.evaluation.spec import EvaluationSpec
from raypga.jit.decorators import is_jitted
from raypga.jit.function_pointers import get_kernel_address
from raypga.jit.user_functions import compile_user_function
from raypga.spaces import DictSpace, Space

OPERATOR_GENOME_COUNTS = {"crossover": 2, "mutation": 1, "improve": 1}


class CompiledEvaluator(NamedTuple):
    kernel: Any
    address: int
    arguments: tuple[Any, ...]


def create_evaluation_buffer(
    genomes: np.ndarray, objective_count: int, inputs: OperatorInputs | None = None
) -> DemeState:
    """Return a deme whose candidates are a copy of `genomes`, since evaluators work on a deme's arrays in place."""
    candidates, counters = genomes.copy(), np.zeros(COUNTER_COUNT, np.int64)
    scores = np.empty((len(genomes), 1 + objective_count))
    mate_indices, mate_genomes, counters[OPERATOR_SEED] = inputs or (np.full(len(genomes), NO_OPERATORS), candidates, 0)
    return DemeState(
        mate_genomes, scores, candidates, scores, mate_indices, candidates, scores, np.empty(0, np.uint64), counters
    )


def get_rng_view(generator: np.random.Generator) -> np.ndarray:
    """Return a view of an SFC64 generator's state, through which a kernel can reseed it."""
    address = generator.bit_generator.ctypes.state_address
    return np.ctypeslib.as_array((ctypes.c_uint64 * 5).from_address(address))


class _NeedsPythonError(Exception):
    """The function is plain, or takes or returns what compiled code cannot pass."""


def link_evaluator(evaluation_spec: EvaluationSpec, generator: np.random.Generator) -> CompiledEvaluator | None:
    """Return None if any function must be called from Python."""
    problem = evaluation_spec.problem
    constraints = convert_constraints(problem.constraints)
    functions = [problem.f, *evaluation_spec.operators.values(), *(constraint.function for constraint in constraints)]
    has_simple_constraints = len(constraints) <= 1 and all(constraint.low is None for constraint in constraints)
    if (
        problem.vectorized
        and isinstance(problem.space, DictSpace)
        and is_jitted(problem.f)
        and problem.space.has_records
    ):
        raise UsageError(
            f"{problem.name} is compiled by numba, which cannot take a dict of columns. Omit vectorized=True."
        )
    if problem.vectorized or not (has_simple_constraints and all(map(is_jitted, functions))):
        return None
    buffer = create_evaluation_buffer(np.zeros((1, problem.space.word_count), np.uint64), problem.objectives)
    try:
        if problem.encoded_kernel is not None and len(functions) == 1 and isinstance(problem.sense, str):
            address = get_kernel_address(
                problem.encoded_kernel, buffer.candidates, buffer.candidate_scores, problem.sign, *problem.args
            )
            kernel, arguments = (
                evaluate_encoded_candidates,
                (problem.sign, CompiledCallback(address, None, problem.args)),
            )
        else:
            kernel, arguments = (
                evaluate_candidates,
                _create_kernel_arguments(evaluation_spec, buffer.candidates, generator),
            )
    except _NeedsPythonError:
        return None
    return CompiledEvaluator(kernel, get_kernel_address(kernel, buffer, 0, buffer.counters, *arguments), arguments)


def _create_kernel_arguments(
    evaluation_spec: EvaluationSpec, genomes: np.ndarray, generator: np.random.Generator
) -> Any:
    problem, space = evaluation_spec.problem, evaluation_spec.problem.space
    decoder, x = _create_decoder(space, genomes)
    if evaluation_spec.operators and not (space.is_array and x.ndim == 1 and space.codec.encode):
        raise _NeedsPythonError
    fitness = _compile_callback(problem.f, (x,), problem.args)
    constraint_callback = None
    for constraint in convert_constraints(problem.constraints):
        constraint_callback = _compile_callback(
            constraint.function, (x,), evaluation_spec.get_extra_arguments(constraint.function, 1, None)
        )
        if np.asarray(constraint_callback.return_prototype).dtype == bool:
            raise _NeedsPythonError  # The Python evaluator rejects booleans.
    operators = dict.fromkeys(OPERATOR_GENOME_COUNTS)
    for name, function in evaluation_spec.operators.items():
        count = OPERATOR_GENOME_COUNTS[name]
        callback = operators[name] = _compile_callback(
            function, (x,) * count, evaluation_spec.get_extra_arguments(function, count, generator)
        )
        if getattr(callback.return_prototype, "dtype", None) != x.dtype or np.ndim(callback.return_prototype) != 1:
            raise _NeedsPythonError  # The Python evaluator checks the cast.
    operator_context = None
    if evaluation_spec.operators:
        encode = get_kernel_address(space.codec.encode, decoder.settings, x, genomes[0])
        operator_context = OperatorContext(
            encode, genomes.copy(), x[None].copy(), x[None].copy(), get_rng_view(generator)
        )
    return (problem.signs, decoder, fitness, constraint_callback, operator_context, *operators.values())


def _create_decoder(space: Space, genomes: np.ndarray) -> tuple[Decoder, Any]:
    """Return the decoder, and a value with the type of x."""
    x: Any
    if space.is_array:
        decode, _, settings, dtype = space.codec
        output_buffer = np.zeros((1, space.gene_count), dtype)
        x = argument = output_buffer.reshape(space.shape)
    elif isinstance(space, DictSpace) and space.has_records:
        from raypga.spaces.record import create_record_layout, decode_record

        x = space.create_dict()
        decode, settings = decode_record, create_record_layout(space, x.dtype)
        output_buffer = np.zeros((1, x.dtype.itemsize // 8), np.int64)
        argument = output_buffer.ctypes.data  # type: ignore[assignment]
    else:
        raise _NeedsPythonError
    return Decoder(
        get_kernel_address(decode, settings, genomes, 0, output_buffer), settings, output_buffer, argument
    ), x


def _compile_callback(function: Any, genomes: tuple[np.ndarray, ...], extra: tuple[Any, ...]) -> CompiledCallback:
    pointer = compile_user_function(function, *genomes, *extra) if all(map(_is_plain_data, extra)) else None
    if pointer is None:
        raise _NeedsPythonError
    return CompiledCallback(*pointer, extra)


def _is_plain_data(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain_data, value))
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biufc"
    return isinstance(value, int | float | np.number | np.bool_ | np.random.Generator | None)
