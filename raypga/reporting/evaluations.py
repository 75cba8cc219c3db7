"""A result's record of evaluations, and its columns."""

from __future__ import annotations

import csv
import io
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from raypga.core.batch import INITIAL, RESIDUAL_KEYS
from raypga.evaluation.table import Rows, create_object_array

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n")


class EvaluationRecord:
    """The rows have the keys of `schemas.EVALUATIONS`. They are decoded on first use."""

    def __init__(self, rows: Rows | Callable[[], Rows]) -> None:
        self._rows = rows

    @property
    def rows(self) -> Rows:
        if callable(self._rows):
            self._rows = self._rows()
        return self._rows

    def __reduce__(self) -> Any:
        return EvaluationRecord, (self.rows,)

    def create_columns(self) -> dict[str, np.ndarray]:
        """A variable or an extra whose name is taken gets the prefix "x." or "extra."."""
        rows = self.rows
        values = rows["values"]
        is_failed = np.isnan(values).any(axis=1) | np.isnan(rows["violations"])
        fixed = dict(_flatten_column("fun", values[:, 0] if values.shape[1] == 1 else values)) | {
            "violation": rows["violations"],
            "status": np.where(rows["is_initial"], "initial", np.where(is_failed, "failed", "ok")).astype(object),
            "error": rows["errors"],
            "start_seconds": rows["start_seconds"],
            "duration_seconds": rows["duration_seconds"],
            "worker": rows["workers"],
        }
        columns = {f"x.{name}" if name in fixed else name: item for name, item in _flatten_variables(rows["xs"])}
        columns |= fixed
        for name, column in _split_dicts(rows["extras"]):
            if name in ("constraints", "equalities"):
                columns.update(_flatten_column(name, _pad_vectors(column)))
            elif name not in RESIDUAL_KEYS:
                columns[f"extra.{name}" if name in columns else name] = _narrow_type(column)
        return {name: column.copy() for name, column in columns.items()}


def convert_table_rows(rows: Rows, xs: np.ndarray, signs: np.ndarray) -> Rows:
    """Return the rows of a record from those of an `EvaluationTable`."""
    return {key: rows[key] for key in ("start_seconds", "duration_seconds", "workers", "errors", "extras")} | {
        "xs": xs,
        "values": signs * rows["scores"][:, 1:] + 0.0,
        "violations": rows["scores"][:, 0],
        "is_initial": rows["ids"][:, 1] == INITIAL,
    }


def describe_answer(xs: Any, scores: np.ndarray, signs: np.ndarray) -> dict[str, Any]:
    """Return the fields of a `Result` for the best individual, or for a front."""
    values, violation, is_scalar = signs * scores[:, 1:] + 0.0, max(scores[:, 0].tolist()), scores.shape[1] == 2
    return {
        "x": xs[0] if is_scalar else xs,
        "fun": float(values[0, 0]) if is_scalar else values,
        "feasible": violation == 0,
        "violation": violation,
    }


def format_csv(columns: Mapping[str, np.ndarray]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def format_cell(value: Any) -> Any:
        value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        if value is None or isinstance(value, int | float):
            return value
        return f"'{value}" if str(value).lstrip(" ").startswith(_FORMULA_PREFIXES) else str(value)

    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(format_cell, columns))
    writer.writerows(map(format_cell, row) for row in zip(*(item.tolist() for item in columns.values()), strict=True))
    return text.getvalue()


def _flatten_variables(xs: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    is_dict = xs.dtype == object and xs.ndim == 1 and all(isinstance(x, dict) for x in xs)
    for name, column in _split_dicts(xs) if is_dict else [("x", xs)]:
        yield from _flatten_column(name, column)


def _split_dicts(column: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yield a column for each key, with None where a row lacks it."""
    items = [item or {} for item in column]
    for key in dict.fromkeys(key for item in items for key in item):
        yield str(key), create_object_array([item.get(key) for item in items])


def _flatten_column(name: str, column: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yield "name.key" for each key of dicts, and "name[index]" for each item of arrays."""
    if column.dtype == object and column.ndim == 1 and len(column):
        if all(isinstance(item, dict | None) for item in column) and any(column):
            for key, nested in _split_dicts(column):
                yield from _flatten_column(f"{name}.{key}", nested)
            return
        is_array = all(isinstance(item, np.ndarray) and item.shape == column[0].shape for item in column)
        column = np.stack(column.tolist()) if is_array else column
    for index in np.ndindex(column.shape[1:]):
        yield f"{name}[{','.join(map(str, index))}]" if index else name, _narrow_type(column[:, *index])


def _pad_vectors(column: np.ndarray) -> np.ndarray:
    """Return a matrix with NaN where a row has fewer values, or none."""
    matrix = np.full((len(column), max(len(item) for item in column if item is not None)), np.nan)
    for row, item in enumerate(column):
        if item is not None:
            matrix[row, : len(item)] = item
    return matrix


def _narrow_type(column: np.ndarray) -> np.ndarray:
    """Convert objects that are all numbers, or numbers and None, to a numeric array."""
    if column.dtype != object:
        return column
    items = [item.item() if isinstance(item, np.generic) else item for item in column]
    types = set(map(type, items))
    if types in ({bool}, {int}):
        return np.array(items)
    return np.array(items, float) if types & {int, float} and types <= {int, float, type(None)} else column
