"""Max-cut: a parser for Gset files, simulated annealing, and a crossover on connected components."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from raypga.algorithms.memetic import Memetic
from raypga.core.rng import draw_integer, draw_uniform, spawn_rng
from raypga.errors import UsageError
from raypga.jit.decorators import compile_internal_kernel, compile_kernel
from raypga.problem import Problem
from raypga.problems.arrays import (
    check_entries,
    check_finite,
    check_size,
    convert_to_floats,
    extract_edges,
    group_indices,
    is_index,
)
from raypga.problems.text import FilePath, InstanceFile, quote_excerpt, write_lines
from raypga.spaces import Binary
from raypga.validation import check_integer

MAX_VERTICES = 1_000_000
MAX_EDGES = 10_000_000

_NOISE_TABLE_SIZE = 4096  # Must be a power of two.


class AdjacencyData(NamedTuple):
    """CSR adjacency: vertex v has the edges `starts[v]:starts[v + 1]`. Each is stored in both directions."""

    starts: np.ndarray
    neighbours: np.ndarray
    weights: np.ndarray
    field_scale: float  # The median RMS flip gain in a random cut: the unit of temperature.
    sweep_count: int


@compile_kernel
def compute_cut_weight(x: np.ndarray, graph: AdjacencyData) -> float:
    total = 0.0
    for vertex in range(len(x)):
        for edge in range(graph.starts[vertex], graph.starts[vertex + 1]):
            total += graph.weights[edge] * (x[vertex] != x[graph.neighbours[edge]])
    return total / 2


@compile_internal_kernel
def _run_sweep(
    graph: AdjacencyData,
    spins: np.ndarray,
    local_fields: np.ndarray,
    noise: np.ndarray,
    temperature: float,
    rng: np.ndarray,
) -> float:
    """Apply the Metropolis rule to each vertex once, and return the change in cut weight."""
    starts, neighbours, weights = graph.starts, graph.neighbours, graph.weights
    # Reading the table at a random offset and stride is much cheaper than a logarithm per vertex.
    noise_index, stride = draw_integer(rng, _NOISE_TABLE_SIZE), 2 * draw_integer(rng, _NOISE_TABLE_SIZE // 2) + 1
    total_gain = 0.0
    for vertex in range(len(spins)):
        noise_index = (noise_index + stride) & (_NOISE_TABLE_SIZE - 1)
        gain = spins[vertex] * local_fields[vertex]
        if gain > temperature * noise[noise_index]:
            total_gain += gain
            spins[vertex] = -spins[vertex]
            change = 2.0 * spins[vertex]
            for edge in range(starts[vertex], starts[vertex + 1]):
                local_fields[neighbours[edge]] += change * weights[edge]
    return total_gain


@compile_kernel
def anneal_cut(x: np.ndarray, rng: np.random.Generator, graph: AdjacencyData) -> np.ndarray:
    """Anneal from `x`. Return the best cut at the end of any sweep, or `x` if none is better."""
    rng_state, size = spawn_rng(rng), len(x)
    spins, local_fields, noise = np.empty(size), np.empty(size), np.empty(_NOISE_TABLE_SIZE)
    for vertex in range(size):
        spins[vertex] = 2.0 * x[vertex] - 1.0
        local_field = 0.0
        for edge in range(graph.starts[vertex], graph.starts[vertex + 1]):
            local_field += graph.weights[edge] * (2.0 * x[graph.neighbours[edge]] - 1.0)
        local_fields[vertex] = local_field
    for noise_index in range(_NOISE_TABLE_SIZE):
        noise[noise_index] = math.log(1.0 - draw_uniform(rng_state))
    # The critical temperature of a spin glass is about `field_scale / 2`. It varies by graph, so each call draws its
    # initial temperature.
    initial_temperature, final_temperature = (
        graph.field_scale * (0.12 + 0.22 * draw_uniform(rng_state)),
        graph.field_scale * 0.05,
    )
    total_gain, best_gain = 0.0, 0.0
    for sweep in range(graph.sweep_count + 4):
        temperature = (
            initial_temperature + (final_temperature - initial_temperature) * sweep / graph.sweep_count
            if sweep < graph.sweep_count
            else 0.0
        )
        total_gain += _run_sweep(graph, spins, local_fields, noise, temperature, rng_state)
        if total_gain > best_gain:
            best_gain = total_gain
            for vertex in range(size):
                x[vertex] = spins[vertex] > 0
    if x[0]:  # A cut and its complement are equivalent. The canonical form has x[0] == 0.
        for vertex in range(size):
            x[vertex] = 1 - x[vertex]
    return x


@compile_kernel
def cross_components(a: np.ndarray, b: np.ndarray, rng: np.random.Generator, graph: AdjacencyData) -> np.ndarray:
    """Copy each connected component of differing vertices from the parent with the larger cut weight on it.

    No edge joins two components, so the choices are independent. A component with more than half of the differing
    vertices would reproduce a parent, so it gets uniform crossover instead.
    """
    rng_state, size = spawn_rng(rng), len(a)
    differing_count = 0
    for vertex in range(size):
        differing_count += a[vertex] != b[vertex]
    is_complemented = 2 * differing_count > size
    differing_count = size - differing_count if is_complemented else differing_count
    state, component = np.empty(size, np.int64), np.empty(size, np.int64)  # State 0: equal, 1: differs, 2: visited.
    for vertex in range(size):
        state[vertex] = (a[vertex] != b[vertex]) != is_complemented
    for root in range(size):
        if state[root] != 1:
            continue
        component[0], state[root], component_size, visited_count, gain = root, 2, 1, 0, 0.0
        while visited_count < component_size:
            vertex = component[visited_count]
            visited_count += 1
            for edge in range(graph.starts[vertex], graph.starts[vertex + 1]):
                neighbour = graph.neighbours[edge]
                if state[neighbour] == 0:
                    gain += graph.weights[edge] if a[vertex] == a[neighbour] else -graph.weights[edge]
                elif state[neighbour] == 1:
                    component[component_size], state[neighbour] = neighbour, 2
                    component_size += 1
        is_dominant, should_copy = (
            2 * component_size > differing_count,
            gain > 0 or (gain == 0 and draw_uniform(rng_state) < 0.5),
        )
        for member_index in range(component_size):
            if draw_uniform(rng_state) < 0.5 if is_dominant else should_copy:
                a[component[member_index]] ^= 1
    return a


class MaxCut(Problem):
    """Partition the vertices of a graph in two, maximising the weight of the edges between the sides.

    `x[v]` is the side of vertex v.

    Parameters
    ----------
    edges
        Rows `(u, v)` or `(u, v, weight)`, with vertices counted from 0. Weights may be negative.
        The weights of parallel edges are summed, and self-loops are ignored.
    vertices
        The vertex count. By default, one more than the largest index in `edges`.

    Examples
    --------
    >>> MaxCut([(0, 1, 2), (1, 2, 3), (0, 2, 1)]).evaluate([0, 1, 0])
    5.0
    """

    def __init__(self, edges: Any, vertices: int | None = None, *, name: str | None = None) -> None:
        table = check_finite("edges", convert_to_floats("edges", edges, 2))
        if table.shape[1] not in (2, 3):
            raise UsageError(f"edges has shape {table.shape}. Give rows (u, v) or (u, v, weight), or use from_matrix.")
        check_size("edges", len(table), "rows", MAX_EDGES)
        pairs = table[:, :2]
        size = check_integer(
            "vertices", max(int(pairs.max()) + 1, 1) if vertices is None else vertices, max_value=MAX_VERTICES
        )
        check_entries("edges", pairs, is_index(pairs, 0, size - 1), f"Number the vertices from 0 to {size - 1}")
        self.edges = pairs.astype(np.int64)
        self.weights = table[:, 2].copy() if table.shape[1] == 3 else np.ones(len(table))
        self.labels: list[Any] | range = range(size)
        super().__init__(
            compute_cut_weight,
            Binary(size),
            "max",
            args=(_create_adjacency(self.edges, self.weights, size),),
            improve=anneal_cut,
            noisy=False,
            algorithm=Memetic(cross_components, mutation_rate=0, population=8),
            name=name or "max-cut",
        )

    @classmethod
    def from_graph(cls, graph: Any, weight: str = "weight") -> MaxCut:
        """Create a problem from a networkx graph. `labels[v]` is the node of `x[v]`. The default weight is 1."""
        labels, edges = extract_edges("graph", graph, weight)
        problem = cls(edges, len(labels), name=graph.name)
        problem.labels = labels
        return problem

    @classmethod
    def from_matrix(cls, weights: Any) -> MaxCut:
        """Create a problem from a symmetric matrix of edge weights."""
        matrix = check_finite("weights", convert_to_floats("weights", weights, 2))
        if not np.array_equal(matrix, matrix.T):
            raise UsageError("weights is not a symmetric matrix. For a triangular matrix, give weights + weights.T.")
        u, v = np.nonzero(np.triu(matrix, 1))
        return cls(np.column_stack([u, v, matrix[u, v]]), len(matrix))

    def write(self, x: Any, path: FilePath) -> None:
        """Write each vertex's side, 0 or 1, on its own line."""
        self.evaluate(x)
        write_lines(path, map(int, x))


def _create_adjacency(edges: np.ndarray, weights: np.ndarray, size: int) -> AdjacencyData:
    is_not_loop = edges[:, 0] != edges[:, 1]
    (u, v), weights = edges[is_not_loop].T, np.tile(weights[is_not_loop], 2)
    tails, heads = np.concatenate([u, v]), np.concatenate([v, u])
    starts, edge_indices = group_indices(tails, size)
    rms_fields = np.sqrt(np.bincount(tails, weights**2, size))
    field_scale = float(np.median(rms_fields[rms_fields > 0])) if rms_fields.any() else 0.0
    # One sweep per two vertices, limited so that one call takes about 0.1 s at most.
    sweep_count = max(2, min(20 + size // 2, 50_000_000 // (size + len(tails) // 8)))
    return AdjacencyData(starts, heads[edge_indices].astype(np.uint32), weights[edge_indices], field_scale, sweep_count)


def parse_instance(instance_file: InstanceFile) -> MaxCut:
    """Parse a Gset file: `vertices edges`, then `u v weight` for each edge, with vertices numbered from 1."""
    line_indices = instance_file.iterate_line_indices()
    line_index, header = instance_file.parse_header(line_indices, "vertices edges")
    size = instance_file.parse_count(line_index, header[0], "vertices", 1, MAX_VERTICES)
    edge_count = instance_file.parse_count(line_index, header[1], "edges", 1, MAX_EDGES)
    numbers = instance_file.parse_numbers(line_indices)
    is_weighted = len(numbers.ends) == 0 or numbers.ends[0] != 2
    table = numbers.get_table(edge_count, "edges", "u v weight" if is_weighted else "u v")
    valid = is_index(table, 1, size)
    valid[:, 2:] = True
    numbers.check_entries(valid.ravel(), f"is not a vertex. They are numbered from 1 to {size}")
    table[:, :2] -= 1
    _reject_diagonal_entries(instance_file, numbers.line_indices, table[:, :2])
    _reject_duplicate_edges(instance_file, numbers.line_indices, table[:, :2], size)
    return MaxCut(table, size, name=instance_file.stem)


def _reject_diagonal_entries(instance_file: InstanceFile, line_indices: np.ndarray, pairs: np.ndarray) -> None:
    """Raise for lines with u == v. A QUBO file has the same layout as a Gset file, but another objective."""
    diagonal_line_indices = line_indices[pairs[:, 0] == pairs[:, 1]]
    if len(diagonal_line_indices):
        raise instance_file.create_error(
            int(diagonal_line_indices[0]),
            f"{quote_excerpt(instance_file.lines[diagonal_line_indices[0]])} is a diagonal entry (u = v), "
            f"and the file has {len(diagonal_line_indices):,} in total. A max-cut graph has no diagonal entries; "
            "a QUBO matrix, as in Biq Mac, does. Convert a QUBO to max-cut first, or remove a graph's self-loops.",
        )


def _reject_duplicate_edges(
    instance_file: InstanceFile, line_indices: np.ndarray, pairs: np.ndarray, size: int
) -> None:
    """Raise for a repeated edge. Listing each edge in both directions would double every cut weight."""
    _, first_indices, group = np.unique(pairs.min(1) * size + pairs.max(1), return_index=True, return_inverse=True)
    duplicates = np.flatnonzero(first_indices[group] != np.arange(len(pairs)))
    if len(duplicates):
        earlier_line_index = line_indices[first_indices[group[duplicates[0]]]]
        raise instance_file.create_error(
            int(line_indices[duplicates[0]]),
            f"this edge is also on line {earlier_line_index + 1}. List each edge once.",
        )
