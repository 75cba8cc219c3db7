"""Quadratic assignment: a parser for QAPLIB files, robust tabu search, and a position-based crossover."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from raypga.algorithms.memetic import Memetic
from raypga.core.rng import draw_integer, spawn_rng
from raypga.errors import UsageError
from raypga.jit.decorators import compile_internal_kernel, compile_kernel, compile_noalloc_kernel
from raypga.problem import Problem
from raypga.problems.arrays import check_finite, check_size, convert_to_square_matrix, extract_edges, format_number
from raypga.problems.text import FilePath, InstanceFile, write_lines
from raypga.spaces import Permutation

MAX_FACILITIES = 1_000


class QAPData(NamedTuple):
    """The matrices of a QAP instance, and the terms that the tabu search precomputes.

    Twice the cost of x is the sum over l, i and j of `flow_layers[l, i, j] * distance_layers[l, x[i], x[j]]`.

    The layers l are the matrices and their transposes. One layer suffices if either matrix is symmetric.
    """

    flows: np.ndarray
    distances: np.ndarray
    flow_layers: np.ndarray
    distance_layers: np.ndarray
    pair_flows: np.ndarray  # m[i, i] + m[j, j] - m[i, j] - m[j, i], of the flows.
    pair_distances: np.ndarray  # The same expression, of the distances.
    step_count: int


@compile_noalloc_kernel
def compute_assignment_cost(x: np.ndarray, data: QAPData) -> float:
    total = 0.0
    for i in range(len(x)):
        for j in range(len(x)):
            total += data.flows[i, j] * data.distances[x[i], x[j]]
    return total


@compile_internal_kernel
def _add_outer_product(table: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> None:
    for i in range(len(rows)):
        factor = rows[i]
        if factor != 0:
            for j in range(len(columns)):
                table[i, j] += factor * columns[j]


@compile_internal_kernel
def _find_best_swap(
    x: np.ndarray,
    data: QAPData,
    assignment_costs: np.ndarray,
    current_costs: np.ndarray,
    tabu_until: np.ndarray,
    step: int,
    aspiration_delta: float,
) -> tuple[float, int, int]:
    """Return the cost change and the facilities of the best swap that is not tabu or is below `aspiration_delta`."""
    size = np.uint32(len(x))  # Unsigned indices skip numba's negative-index checks.
    for i in range(size):
        current_costs[i] = assignment_costs[i, x[i]]
    best_delta, best_i, best_j = np.inf, 0, 0
    for i in range(size):
        p = np.uint32(x[i])
        for j in range(i):
            q = np.uint32(x[j])
            delta = (
                assignment_costs[i, q]
                + assignment_costs[j, p]
                - current_costs[i]
                - current_costs[j]
                + data.pair_flows[i, j] * data.pair_distances[p, q]
            )
            if delta < best_delta and (tabu_until[i, q] < step or tabu_until[j, p] < step or delta < aspiration_delta):
                # Swapping equivalent facilities has no effect, and would only fill the tabu list.
                is_equivalent = delta == 0 and assignment_costs[i, q] == current_costs[j] and data.pair_flows[i, j] == 0
                if not is_equivalent:
                    best_delta, best_i, best_j = delta, np.int64(i), np.int64(j)  # type: ignore[assignment]
    return best_delta, best_i, best_j


@compile_kernel
def run_tabu_search(x: np.ndarray, rng: np.random.Generator, data: QAPData) -> np.ndarray:
    """Run Taillard's robust tabu search over swaps, and return the best assignment visited.

    `assignment_costs[i, p]` is the cost of facility i at location p, with all other facilities fixed. It gives the
    cost change of any swap in constant time, and a swap updates it by one outer product per layer.
    """
    rng_state, size = spawn_rng(rng), len(x)
    current, rows, columns = np.empty(size, np.int64), np.empty(size), np.empty(size)
    assignment_costs, tabu_until = np.empty((size, size)), np.empty((size, size))
    for i in range(size):
        current[i] = x[i]
        for p in range(size):
            assignment_costs[i, p] = tabu_until[i, p] = 0.0
    for layer in range(len(data.flow_layers)):
        for i in range(size):
            _add_outer_product(assignment_costs, data.flow_layers[layer, i], data.distance_layers[layer, x[i]])
    cost, best_cost = 0.0, 0.0
    for step in range(1, data.step_count + 1):
        delta, i, j = _find_best_swap(current, data, assignment_costs, rows, tabu_until, step, best_cost - cost)
        if i == j:
            continue
        p, q = current[i], current[j]
        current[i], current[j] = q, p
        tabu_until[i, p], tabu_until[j, q] = (
            step + 1 + draw_integer(rng_state, size),
            step + 1 + draw_integer(rng_state, size),
        )
        for layer in range(len(data.flow_layers)):
            for k in range(size):
                rows[k] = data.flow_layers[layer, i, k] - data.flow_layers[layer, j, k]
                columns[k] = data.distance_layers[layer, q, k] - data.distance_layers[layer, p, k]
            _add_outer_product(assignment_costs, rows, columns)
        cost += delta
        if cost < best_cost:
            best_cost = cost
            for k in range(size):
                x[k] = current[k]
    return x


@compile_kernel
def cross_assignments(a: np.ndarray, b: np.ndarray, rng: np.random.Generator, data: QAPData) -> np.ndarray:
    """Move about a third of the facilities to their locations in `b`. Add random swaps up to size / 5 moves."""
    rng_state, size = spawn_rng(rng), len(a)
    facility_at_location = np.empty(size, np.int64)
    for i in range(size):
        facility_at_location[a[i]] = i
    move_count = 0
    for i in range(size):
        if a[i] != b[i] and draw_integer(rng_state, np.int64(3)) == 0:
            j = facility_at_location[b[i]]
            a[i], a[j] = a[j], a[i]
            facility_at_location[a[i]], facility_at_location[a[j]] = i, j
            move_count += 1
    for _ in range(move_count, size // 5):
        i, j = draw_integer(rng_state, size), draw_integer(rng_state, size)
        a[i], a[j] = a[j], a[i]
    return a


class QAP(Problem):
    """Assign each facility to a distinct location, minimising the sum of flow times distance.

    `x[i]` is the location of facility i. The cost is the sum of `flows[i][j] * distances[x[i]][x[j]]`.

    Parameters
    ----------
    flows, distances
        Square matrices of equal size. They may be asymmetric, and their diagonals are included.

    Examples
    --------
    >>> QAP([[0, 5], [1, 0]], [[0, 2], [3, 0]]).evaluate([1, 0])
    17.0
    """

    def __init__(self, flows: Any, distances: Any, *, name: str | None = None) -> None:
        self.flows = check_finite("flows", convert_to_square_matrix("flows", flows, MAX_FACILITIES))
        self.distances = check_finite("distances", convert_to_square_matrix("distances", distances, MAX_FACILITIES))
        size = len(self.flows)
        if len(self.distances) != size:
            raise UsageError(
                f"flows has {size} facilities and distances has {len(self.distances)} locations. "
                "Give matrices of equal size; pad flows with zeros for unused locations."
            )
        self.labels: list[Any] | range = range(size)
        super().__init__(
            compute_assignment_cost,
            Permutation(size),
            args=(_create_qap_data(self.flows, self.distances),),
            improve=run_tabu_search,
            noisy=False,
            algorithm=Memetic(cross_assignments, mutation_rate=0, population=8),
            name=name or "QAP",
        )

    @classmethod
    def from_graph(cls, graph: Any, distances: Any, weight: str = "weight") -> QAP:
        """Create a problem from a networkx graph of flows. `labels[i]` is the node of `x[i]`.

        An undirected edge is a flow in each direction. The default weight is 1.
        """
        labels, edges = extract_edges("graph", graph, weight)
        check_size("graph", len(labels), "nodes", MAX_FACILITIES)
        flows = np.zeros((len(labels), len(labels)))
        np.add.at(flows, tuple(edges[:, :2].T.astype(np.int64)), edges[:, 2])
        if not graph.is_directed():
            flows += flows.T - np.diag(np.diag(flows))
        problem = cls(flows, distances, name=graph.name)
        problem.labels = labels
        return problem

    def write(self, x: Any, path: FilePath) -> None:
        """Write a QAPLIB solution: the size and the cost, then each facility's location, numbered from 1."""
        write_lines(path, [f"{len(x)} {format_number(self.evaluate(x))}", " ".join(str(int(p) + 1) for p in x)])


def _create_qap_data(flows: np.ndarray, distances: np.ndarray) -> QAPData:
    if np.array_equal(distances, distances.T):
        flow_layers, distance_layers = [flows + flows.T], [distances]
    elif np.array_equal(flows, flows.T):
        flow_layers, distance_layers = [flows], [distances + distances.T]
    else:
        flow_layers, distance_layers = [flows, flows.T], [distances, distances.T]
    pair_flows, pair_distances = (np.add.outer(np.diag(m), np.diag(m)) - m - m.T for m in (flows, distances))
    size = len(flows)
    step_count = min(30 * size, 100_000_000 // size**2)  # A step is O(size**2). Limit a call to about 0.1 s.
    return QAPData(
        flows, distances, np.array(flow_layers), np.array(distance_layers), pair_flows, pair_distances, step_count
    )


def parse_instance(instance_file: InstanceFile) -> QAP:
    """Parse a QAPLIB file: the size, then two matrices, with any line wrapping."""
    line_indices = instance_file.iterate_line_indices()
    line_index = next(line_indices, None)
    if line_index is None:
        raise instance_file.create_error(None, "the file contains only comments.")
    size_token, *extra_tokens = instance_file.lines[line_index].split()
    size = instance_file.parse_count(line_index, size_token, "facilities", 1, MAX_FACILITIES)
    if len(extra_tokens) > 2:  # Some collections add the optimum and a bound to the first line.
        raise instance_file.create_error(
            line_index, "expected only the size on this line. Start the first matrix on the next line."
        )
    values = instance_file.parse_numbers(line_indices).get_values(
        2 * size * size, f"numbers in two {size} by {size} matrices"
    )
    flows, distances = values.reshape(2, size, size)
    return QAP(flows, distances, name=instance_file.stem)
