"""Distances between cities, and each city's nearest neighbours. No matrix is built for coordinates."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from raypga.jit.decorators import compile_internal_kernel, compile_noalloc_kernel

# The upper-case names are TSPLIB's metrics, which round each distance to an integer.
METRICS = (
    "EUC_2D",
    "EUC_3D",
    "CEIL_2D",
    "euclidean",
    "ATT",
    "GEO",
    "haversine",
    "MAN_2D",
    "MAN_3D",
    "MAX_2D",
    "MAX_3D",
)
_EUC_2D, _EUC_3D, _CEIL_2D, _EXACT, _ATT, _GEO, _HAVERSINE, _MAN_2D, _MAN_3D, _MAX_2D, _MAX_3D = range(11)
_MATRIX = -1

_EARTH_RADIUS_KM = 6371.0088  # The mean radius.


class DistanceData(NamedTuple):
    metric: int
    is_symmetric: bool
    matrix: np.ndarray  # Empty unless the metric is _MATRIX.
    reduced_costs: np.ndarray  # The matrix that the search uses: reduced costs, which rank tours in the same order.
    points: np.ndarray  # Three columns for every metric; empty for a matrix.
    neighbours: np.ndarray  # For each city, its nearest successors by ascending distance.
    neighbour_distances: np.ndarray
    min_gain: float  # A smaller gain may be a rounding error, on which the search could cycle.


@compile_internal_kernel
def _compute_non_euclidean_distance(points: np.ndarray, metric: int, a: int, b: int) -> float:
    x, y, z = points[a, 0] - points[b, 0], points[a, 1] - points[b, 1], points[a, 2] - points[b, 2]
    if metric == _ATT:
        return np.ceil(math.sqrt((x * x + y * y) / 10.0))
    if metric <= _HAVERSINE:  # The points lie on the unit sphere, which saves GEO's three cosines.
        angle = 2.0 * math.asin(min(math.sqrt(x * x + y * y + z * z) / 2.0, 1.0))
        return np.floor(6378.388 * angle + 1.0) if metric == _GEO else _EARTH_RADIUS_KM * angle
    if metric <= _MAN_3D:
        return np.floor(abs(x) + abs(y) + abs(z) + 0.5)
    return np.floor(max(abs(x), abs(y), abs(z)) + 0.5)


@compile_noalloc_kernel(forceinline=True)
def compute_distance(cities: DistanceData, a: int, b: int) -> float:
    metric, points = cities.metric, cities.points
    i, j = np.uint32(a), np.uint32(b)  # Unsigned indices skip numba's negative-index checks.
    if metric == _MATRIX:
        return cities.reduced_costs[i, j]
    if metric > _EXACT:
        return _compute_non_euclidean_distance(points, metric, a, b)
    x, y, z = points[i, 0] - points[j, 0], points[i, 1] - points[j, 1], points[i, 2] - points[j, 2]
    exact = math.sqrt(x * x + y * y + z * z)
    if metric <= _EUC_3D:
        return np.floor(exact + 0.5)
    return np.ceil(exact) if metric == _CEIL_2D else exact


@compile_noalloc_kernel
def compute_tour_length(x: np.ndarray, cities: DistanceData) -> float:
    total, previous = 0.0, x[len(x) - 1]
    if len(x) > 1:  # GEO's formula gives distance 1 from a city to itself.
        for index in range(len(x)):
            city = x[index]
            total += (
                cities.matrix[previous, city] if cities.metric == _MATRIX else compute_distance(cities, previous, city)
            )
            previous = city
    return total


@compile_noalloc_kernel
def _fill_neighbour_distances(cities: DistanceData) -> None:
    for city in range(len(cities.neighbours)):
        for rank in range(cities.neighbours.shape[1]):
            cities.neighbour_distances[city, rank] = compute_distance(cities, city, cities.neighbours[city, rank])


def _get_neighbour_count(size: int) -> int:
    """Return the list length. Long lists connect clusters, and the search reads far only at long edges."""
    return min(size - 1, 48 if size <= 5_000 else 12)


def create_from_matrix(matrix: np.ndarray) -> DistanceData:
    """Create the distance data for `matrix`, whose diagonal must be zero."""
    size = len(matrix)
    is_symmetric = bool(np.array_equal(matrix, matrix.T))
    reduced_costs = matrix if is_symmetric else _compute_reduced_costs(matrix)
    neighbours = np.empty((size, _get_neighbour_count(size)), np.int64)
    for city, row in enumerate(reduced_costs):
        # Start the stable sort after `city`, so that ties do not all select the lowest indices.
        neighbours[city] = (np.argsort(np.roll(row, -city)[1:], kind="stable")[: neighbours.shape[1]] + city + 1) % size
    return _finalize_distance_data(
        DistanceData(
            _MATRIX, is_symmetric, matrix, reduced_costs, np.empty((0, 3)), neighbours, np.empty(neighbours.shape), 0.0
        )
    )


def _compute_reduced_costs(matrix: np.ndarray) -> np.ndarray:
    """Return the costs minus a row and a column potential, which shifts all tour lengths equally.

    The potentials are the duals of the assignment problem. Without them, the same few cities with low column costs
    could be the nearest neighbours of every city.
    """
    from scipy.optimize import linear_sum_assignment

    costs = matrix.copy()
    np.fill_diagonal(costs, np.inf)
    successor = linear_sum_assignment(costs)[1]
    # detour[j, k]: the extra cost if the city that is assigned to j goes to k instead.
    detour = (costs - costs[np.arange(len(costs)), successor][:, None])[np.argsort(successor)]
    # The duals are not unique. The midpoint of two extreme solutions leaves the fewest ties.
    costs -= (_compute_potentials(detour) - _compute_potentials(detour.T)) / 2
    costs -= costs.min(axis=1, keepdims=True)
    np.fill_diagonal(costs, 0.0)
    return costs


def _compute_potentials(lengths: np.ndarray) -> np.ndarray:
    """Return the length of the shortest path into each node from any node (Bellman-Ford)."""
    shortest, changed = np.zeros(len(lengths)), np.ones(len(lengths), bool)
    for _ in range(100):  # Any potentials are valid, so stopping early is safe.
        relaxed = (shortest[changed, None] + lengths[changed]).min(axis=0, initial=np.inf)
        changed, shortest = relaxed < shortest, np.minimum(relaxed, shortest)
    return shortest


def create_from_coordinates(coordinates: np.ndarray, metric: str) -> DistanceData:
    from scipy.spatial import KDTree

    size = len(coordinates)
    points = np.zeros((size, 3))
    points[:, : coordinates.shape[1]] = coordinates
    if metric == "GEO":  # Degrees and minutes, and TSPLIB's own value of pi.
        degrees = np.trunc(points)
        points = _project_to_sphere(3.141592 * (degrees + 5.0 * (points - degrees) / 3.0) / 180.0)
    elif metric == "haversine":
        points = _project_to_sphere(np.radians(points))
    neighbour_count = _get_neighbour_count(size)
    norm = {"MAN": 1, "MAX": math.inf}.get(metric[:3], 2)
    nearest_indices = KDTree(points).query(points, range(1, neighbour_count + 2), p=norm)[1]
    # With duplicate coordinates, a city may not be its own first neighbour.
    other_columns = np.argsort(nearest_indices == np.arange(size)[:, None], axis=1, kind="stable")[:, :neighbour_count]
    neighbours = np.take_along_axis(nearest_indices, other_columns, axis=1).astype(np.int64, order="C")
    return _finalize_distance_data(
        DistanceData(
            METRICS.index(metric),
            True,
            np.empty((0, 0)),
            np.empty((0, 0)),
            points,
            neighbours,
            np.empty(neighbours.shape),
            0.0,
        )
    )


def _project_to_sphere(radians: np.ndarray) -> np.ndarray:
    latitude, longitude = radians[:, 0], radians[:, 1]
    parallel_radius = np.cos(latitude)
    return np.column_stack([parallel_radius * np.cos(longitude), parallel_radius * np.sin(longitude), np.sin(latitude)])


def _finalize_distance_data(cities: DistanceData) -> DistanceData:
    _fill_neighbour_distances(cities)
    if cities.metric == _MATRIX:
        max_distance = max(cities.reduced_costs.max(), -cities.reduced_costs.min())
    else:
        max_distance = np.ptp(cities.points, axis=0).sum() * (
            _EARTH_RADIUS_KM if cities.metric in (_GEO, _HAVERSINE) else 1.0
        )
    return cities._replace(min_gain=float(max_distance) * 1e-14)
