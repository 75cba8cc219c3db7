"""Validation and conversion of the arrays and graphs that define a problem."""

from __future__ import annotations

from typing import Any

import numpy as np

from raypga.errors import UsageError

MAX_MAGNITUDE = 1e15  # Integers up to this magnitude are exact as float64.


def format_number(value: float) -> str:
    """Format `value` for an instance file, without a decimal point if it is an integer."""
    return f"{value:.16g}"


def convert_to_floats(name: str, value: Any, dimension_count: int) -> np.ndarray:
    """Return a C-contiguous float64 copy of `value`, so that all instances share one compiled kernel."""
    try:
        array = np.array(value, dtype=np.float64, order="C")
    except (TypeError, ValueError, OverflowError):
        raise UsageError(f"{name} must be an array of numbers, with rows of equal length.") from None
    if array.ndim != dimension_count:
        raise UsageError(f"{name} has shape {array.shape}. Give a {dimension_count}-dimensional array.")
    return array


def check_finite(name: str, array: np.ndarray) -> np.ndarray:
    check_entries(name, array, np.abs(array) <= MAX_MAGNITUDE, f"Use numbers within ±{MAX_MAGNITUDE:g}")
    return array


def check_entries(name: str, array: np.ndarray, valid: np.ndarray, remedy: str) -> None:
    """Raise `UsageError` for the first entry of `array` where `valid` is False."""
    if not valid.all():
        index = np.unravel_index(np.argmin(valid), array.shape)
        raise UsageError(f"{name}[{', '.join(map(str, index))}] is {format_number(array[index])}. {remedy}.")


def convert_to_square_matrix(name: str, value: Any, max_size: int) -> np.ndarray:
    if hasattr(value, "__len__") and getattr(value, "shape", None) != ():
        check_size(name, len(value), "rows", max_size)
    matrix = convert_to_floats(name, value, 2)
    if matrix.shape[0] != matrix.shape[1]:
        raise UsageError(f"{name} has shape {matrix.shape}. Give a square matrix.")
    return matrix


def check_size(name: str, size: int, unit: str, max_size: int) -> None:
    if not 1 <= size <= max_size:
        raise UsageError(f"{name} has {size:,} {unit}. Give from 1 to {max_size:,}.")


def is_index(values: np.ndarray, min_index: int, max_index: int) -> np.ndarray:
    return (values >= min_index) & (values <= max_index) & (values == np.floor(values))


def group_indices(keys: np.ndarray, group_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `starts` and `indices` such that `indices[starts[k]:starts[k + 1]]` selects `keys == k`."""
    starts = np.concatenate([[0], np.cumsum(np.bincount(keys, minlength=group_count))])
    return starts.astype(np.uint32), np.argsort(keys, kind="stable")


def extract_edges(name: str, graph: Any, weight: str) -> tuple[list[Any], np.ndarray]:
    """Return the nodes of a networkx graph, and its edges as rows (u, v, weight) of indices into them."""
    import networkx as nx

    if not isinstance(graph, nx.Graph):
        raise UsageError(f"{name} is a {type(graph).__name__}. Give a networkx graph.")
    index_by_node = {node: index for index, node in enumerate(graph)}
    edges = np.empty((graph.number_of_edges(), 3))
    for row, (u, v, value) in enumerate(graph.edges(data=weight, default=1)):
        try:
            edges[row] = index_by_node[u], index_by_node[v], float(value)
        except (TypeError, ValueError):
            raise UsageError(f"{name}'s edge {(u, v)!r} has {weight}={value!r}. Give a number.") from None
    if len(edges) and weight != "weight" and all(value is None for *_, value in graph.edges(data=weight)):
        raise UsageError(
            f"weight={weight!r} is not an attribute of any edge of {name}. Pass the name of an edge attribute."
        )
    return list(index_by_node), edges
