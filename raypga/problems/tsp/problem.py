"""The TSP as a `Problem`."""

from __future__ import annotations

from typing import Any

import numpy as np

from raypga.algorithms.memetic import Memetic
from raypga.errors import UsageError
from raypga.problem import Problem
from raypga.problems import arrays
from raypga.problems.text import FilePath, write_lines
from raypga.problems.tsp import distances
from raypga.problems.tsp.eax import cross_by_edge_assembly
from raypga.problems.tsp.local_search import improve_tour
from raypga.spaces import Permutation
from raypga.validation import check_choice

MAX_CITIES = 100_000
MAX_MATRIX_CITIES = 5_000


class TSP(Problem):
    """Find the shortest tour of all cities. `x` lists their indices in the order visited.

    Parameters
    ----------
    coordinates
        One row per city, with two or three columns.
    metric
        "euclidean"; "haversine" for kilometres between rows of (latitude, longitude) in degrees;
        or one of TSPLIB's, such as "EUC_2D", which round each edge.
    matrix
        Instead of coordinates: `matrix[i][j]` is the cost of going from i to j. It may be asymmetric.
        The diagonal is ignored.

    Examples
    --------
    >>> TSP([(0, 0), (3, 0), (3, 4)]).evaluate([0, 1, 2])
    12.0
    """

    def __init__(
        self,
        coordinates: Any = None,
        metric: str = "euclidean",
        *,
        matrix: Any = None,
        name: str | None = None,
    ) -> None:
        if (coordinates is None) == (matrix is None):
            raise UsageError("TSP needs coordinates or a matrix. Give exactly one of them.")
        self.coordinates: np.ndarray | None = None  # Columns x and y, for plots.
        if matrix is None:
            points = _validate_coordinates(coordinates, metric)
            cities = distances.create_from_coordinates(points, metric)
            self.coordinates = points[:, ::-1] if metric in ("GEO", "haversine") else points[:, :2]
        else:
            costs = arrays.convert_to_square_matrix("matrix", matrix, MAX_MATRIX_CITIES)
            np.fill_diagonal(costs, 0.0)
            cities = distances.create_from_matrix(arrays.check_finite("matrix", costs))
        self.metric = metric if matrix is None else "EXPLICIT"
        self.labels: list[Any] | range = range(len(cities.neighbours))
        super().__init__(
            distances.compute_tour_length,
            Permutation(len(cities.neighbours)),
            args=(cities,),
            improve=improve_tour,
            noisy=False,
            algorithm=Memetic(cross_by_edge_assembly, mutation_rate=0, population=32),
            name=name or "TSP",
        )

    @classmethod
    def from_matrix(cls, matrix: Any) -> TSP:
        """Create a problem from a square matrix of costs, symmetric or not."""
        return cls(matrix=matrix)

    @classmethod
    def from_graph(cls, graph: Any, weight: str = "weight") -> TSP:
        """Create a problem from a networkx graph, directed or not. `labels[i]` is the node of city i.

        The distance between non-adjacent nodes is the length of their shortest path.
        """
        from scipy.sparse import csgraph

        labels, edges = arrays.extract_edges("graph", graph, weight)
        arrays.check_size("graph", len(labels), "nodes", MAX_MATRIX_CITIES)
        arrays.check_finite("the graph's edge weights", edges[:, 2])
        matrix = np.full((len(labels), len(labels)), np.inf)
        np.minimum.at(matrix, tuple(edges[:, :2].T.astype(np.int64)), edges[:, 2])
        matrix = matrix if graph.is_directed() else np.minimum(matrix, matrix.T)
        np.fill_diagonal(matrix, 0.0)
        missing = np.isinf(matrix)
        if missing.any():
            if (matrix < 0).any():
                raise UsageError("graph has negative weights and lacks some edges. Give every edge.")
            paths = csgraph.dijkstra(csgraph.csgraph_from_dense(matrix, null_value=np.inf))
            matrix[missing] = (paths if graph.is_directed() else np.minimum(paths, paths.T))[missing]
        for u, v in np.argwhere(np.isinf(matrix))[:1]:
            raise UsageError(f"graph has no path from {labels[u]!r} to {labels[v]!r}. Connect them.")
        problem = cls(matrix=matrix, name=graph.name)
        problem.labels = labels
        return problem

    def write(self, x: Any, path: FilePath) -> None:
        """Write a TSPLIB tour file, which numbers cities from 1."""
        header = [
            f"NAME : {' '.join(self.name.split())}.tour",
            f"COMMENT : Length {arrays.format_number(self.evaluate(x))}",
            "TYPE : TOUR",
            f"DIMENSION : {len(x)}",
        ]
        write_lines(path, [*header, "TOUR_SECTION", *(int(city) + 1 for city in x), -1, "EOF"])


def _validate_coordinates(coordinates: Any, metric: str) -> np.ndarray:
    check_choice("metric", metric, distances.METRICS)
    points = arrays.check_finite("coordinates", arrays.convert_to_floats("coordinates", coordinates, 2))
    arrays.check_size("coordinates", len(points), "rows", MAX_CITIES)
    column_counts = (2, 3) if metric == "euclidean" else (3,) if metric.endswith("3D") else (2,)
    if points.shape[1] not in column_counts:
        raise UsageError(
            f"coordinates has shape {points.shape}, but metric={metric!r} takes "
            f"{' or '.join(map(str, column_counts))} columns. For distances, use TSP.from_matrix."
        )
    if metric == "haversine":
        remedy = "Give a latitude within ±90 degrees, then a longitude within ±360"
        arrays.check_entries("coordinates", points, np.abs(points) <= (90, 360), remedy)
    return points
