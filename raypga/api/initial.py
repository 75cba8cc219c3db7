"""Convert the keywords `initial` and `initial_values` to genomes and their known values."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from raypga.errors import UsageError
from raypga.evaluation.table import compute_genome_key
from raypga.problem import Problem
from raypga.reporting.result import Result
from raypga.runtime.config import InitialValues
from raypga.spaces import DictSpace, Space
from raypga.spaces.conditional import ConditionalSpace


def convert_initial(problem: Problem, initial: Any, values: Any) -> tuple[np.ndarray, InitialValues | None]:
    if isinstance(initial, Result):
        if values is not None:
            raise UsageError("initial is a Result, which has its own values. Omit initial_values.")
        return _read_result(problem, initial)
    genomes = _encode_initial(problem.space, initial)
    if values is None:
        return genomes, None
    values = values.to_numpy() if hasattr(values, "iloc") else values
    is_sequence = isinstance(values, list | tuple) or (isinstance(values, np.ndarray) and values.ndim > 0)
    if not is_sequence or (len(genomes) == 1 and len(values) == problem.objectives > 1):
        values = [values]
    if len(values) != len(genomes):
        raise UsageError(f"initial_values has {len(values)} values, but initial has {len(genomes)} genomes.")
    return genomes, InitialValues(list(values))


def _read_result(problem: Problem, result: Result) -> tuple[np.ndarray, InitialValues | None]:
    """Genomes outside the space are omitted. Without a record, or with noise, the answer is evaluated again."""
    space, is_scalar = problem.space, np.ndim(result.fun) == 0
    objective_count = 1 if is_scalar else np.shape(result.fun)[1]
    if objective_count != problem.objectives:
        raise UsageError(f"initial is a Result with {objective_count} objectives, not objectives={problem.objectives}.")
    record = None if result.noisy or problem.noisy else result._record
    values: list[Any] = [None] * (1 if is_scalar else len(result.fun))
    xs = [result.x] if is_scalar else result.x
    if record:
        # `keep_feasible` skips the fitness at an infeasible genome, which other constraints may admit.
        is_skipped = np.isinf(record.rows["values"]).all(axis=1) & (record.rows["violations"] > 0)
        xs, funs, extras = (record.rows[key][~is_skipped] for key in ("xs", "values", "extras"))
        values = [(row_extras or {}) | {"fun": fun} for fun, row_extras in zip(funs, extras, strict=True)]
    known: dict[bytes, tuple[np.ndarray, Any]] = {}
    for x, value in zip(xs, values, strict=True):
        with contextlib.suppress(UsageError):
            genome = space.encode(x)
            known.setdefault(compute_genome_key(space, genome), (genome, value))
    if not known:
        raise UsageError(f"initial is a Result with no genome in the space {space!r}.")
    genomes, values = map(list, zip(*known.values(), strict=True))
    return np.array(genomes), InitialValues(values, result._code_fingerprint, True) if record else None


def _read_pandas(space: Space, table: Any) -> Any:
    """A DataFrame holds one genome in each row. Columns are matched by the names of `result.evaluations`."""
    names = list(table.columns if table.ndim == 2 else table.index)
    is_conditional = isinstance(space, ConditionalSpace) and "x" not in names
    if isinstance(space, DictSpace) or is_conditional:
        table = table[names[: names.index("fun")]] if is_conditional and "fun" in names else table
        rows = table.to_dict("records") if table.ndim == 2 else [table.to_dict()]
        return [_read_variable(space, "", row) for row in rows]
    if variable_names := [name for name in names if re.fullmatch(r"x(\[[\d,]+\])?", str(name))]:
        table = table[variable_names]
    values = table.to_numpy()
    if variable_names and space.is_array and values.shape[-1] == space.gene_count:
        values = values.reshape(*values.shape[:-1], *space.shape)
    return (values.ravel() if table.ndim == 2 and not space.is_array and space.gene_count == 1 else values).tolist()


def _read_variable(space: Space, name: Any, row: dict[Any, Any]) -> Any:
    if name != "" and (key := next((key for key in (f"x.{name}", name) if key in row), None)) is not None:
        return None if _is_missing(row[key]) else row[key]
    if isinstance(space, DictSpace):
        return {key: _read_variable(item, f"{name}.{key}" if name else key, row) for key, item in space.spaces.items()}
    if isinstance(space, ConditionalSpace):  # The columns of its inactive variables are empty.
        prefix = f"{name}." if name else ""
        return {
            key.removeprefix(prefix): v for key, v in row.items() if str(key).startswith(prefix) and not _is_missing(v)
        }
    if items := [value for key, value in row.items() if str(key).startswith(f"{name}[")]:
        return np.reshape(np.array(items, object), space.shape).tolist() if len(items) == space.gene_count else items
    raise UsageError(f"initial has no column {name!r}. Its columns are {list(row)}.")


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and np.isnan(value))


def _encode_initial(space: Space, initial: Any) -> np.ndarray:
    """Return the genomes of `initial`, which is one x or several."""
    if initial is None:
        return np.empty((0, space.word_count), np.uint64)
    if hasattr(initial, "iloc"):
        initial = _read_pandas(space, initial)
    try:
        return space.encode(initial)[None]
    except UsageError as error:
        if isinstance(initial, Mapping | str) or not np.iterable(initial):
            raise UsageError(f"initial: {error}") from None
        xs = list(initial)
        if space.gene_count > 1 and xs and np.isscalar(xs[0]):
            raise UsageError(f"initial: {error}") from None
    try:
        return np.array([space.encode(x) for x in xs], np.uint64).reshape(-1, space.word_count)
    except UsageError as error:
        raise UsageError(f"initial: {error}") from None
