"""A pygmo algorithm as a `CustomAlgorithm`."""

from __future__ import annotations

import copy
import re
import zlib
from functools import partial
from typing import Any

import numpy as np

from raypga.algorithms.custom import CustomAlgorithm
from raypga.algorithms.suspended_solver import Evaluate, SuspendedSolver
from raypga.core.scores import rank_scores
from raypga.errors import UsageError
from raypga.spaces.numeric import REAL, NumericSpace

# One call of `evolve` is cut off after this many evaluations, or `_MIN_GENERATIONS` generations if that is more.
# This bounds the size of the state and the time to restore it.
MAX_REPLAYED_EVALUATIONS = 20_000
_MIN_GENERATIONS = 20
_FAILURE_VALUE = 1e301  # pygmo's algorithms subtract values, so they need finite ones. It exceeds every penalty.
_INTEGER_MARGIN = 0.499  # Widens an integer's bounds, so that rounding gives each value an equal interval.
_PROBE_REQUEST_COUNT = 3
_PROBED_SIZES = (8, 24, 64)  # The first population size that pygmo accepts becomes the minimum.


def wrap_algorithm(pygmo_algorithm: Any, population_size: int | None = None) -> CustomAlgorithm:
    """Return a pygmo algorithm as an `algorithm=` for a space of `Real`, `Integer` or `Categorical` variables.

    Each deme calls `evolve` repeatedly, on a new copy of the algorithm with a seed from the run's. As on a pygmo
    island, immigrants join the population between two calls, so `gen` is the interval at which they take effect.
    An algorithm with `set_bfe` evaluates a generation in parallel; any other evaluates one point at a time per deme.

    Parameters
    ----------
    pygmo_algorithm
        A `pygmo.algorithm`, or anything that its constructor accepts, such as `pygmo.sade(gen=20)`.
        It must not need gradients or set `memory=True`.
    population_size
        Default: the deme's size, rounded down to a multiple of 4 for several objectives.
    """
    try:
        import pygmo
    except ImportError:
        raise UsageError("wrap_algorithm needs the package pygmo. Install it with `pip install pygmo`.") from None
    try:
        is_wrapped = isinstance(pygmo_algorithm, pygmo.algorithm)
        algorithm = copy.deepcopy(pygmo_algorithm) if is_wrapped else pygmo.algorithm(pygmo_algorithm)
    except (TypeError, NotImplementedError):
        raise UsageError(
            f"pygmo_algorithm={pygmo_algorithm!r} must be an instance of a pygmo algorithm, such as pygmo.sade(gen=20)."
        ) from None
    if re.search(r"memory( parameter)?: (true|1)", algorithm.get_extra_info(), re.IGNORECASE):
        raise UsageError(
            f"{algorithm.get_name()} has memory=True, and a checkpoint cannot store the state that it keeps between "
            "two calls of evolve. Use memory=False and a larger gen."
        )
    _configure_algorithm(algorithm, 0)
    return PygmoAlgorithm(algorithm, population_size)


class PygmoAlgorithm(CustomAlgorithm):
    """The state is the population and seed at the start of the current `evolve`, and the values told since then."""

    _told_values: np.ndarray

    def __init__(self, algorithm: Any, population_size: int | None) -> None:
        self._algorithm, self._has_fixed_size = algorithm, population_size is not None
        if population_size is not None:
            self.population_size, self.min_population_size = population_size, 1
        self._solver: SuspendedSolver | None = None

    def get_name(self) -> str:
        return f"pygmo.{type(_extract_implementation(self._algorithm)).__name__}"

    def get_parameters(self) -> Any:
        implementation = _extract_implementation(self._algorithm)
        return [self._algorithm.get_extra_info(), implementation, getattr(self, "population_size", None)]

    def check_problem(self) -> None:
        """Run the first steps of `evolve` on synthetic values, since pygmo checks the problem only there."""
        if not isinstance(self.space, NumericSpace):
            raise UsageError(f"{self.get_name()} needs Real, Integer or Categorical variables, not {self.space!r}.")
        for size in (self.population_size,) if self._has_fixed_size else _PROBED_SIZES:
            try:
                self._probe_evolve(size)
            except Exception as error:
                last_error = error
            else:
                self.min_population_size = size
                return
        reason = " ".join(str(last_error).rpartition("what:")[2].split())
        raise UsageError(
            f"{self.get_name()} cannot solve this problem with population_size={size}. pygmo reports: {reason}"
        ) from last_error

    def _probe_evolve(self, size: int) -> None:
        genes = self.space.sample_genomes(size, self.rng).view(np.float64)
        self._begin_evolve(genes, self.rng.random((size, self.objectives)))
        solver = self._start_solver()
        for _ in range(_PROBE_REQUEST_COUNT):
            if solver.points is not None:
                solver.send_values(self.rng.random((len(solver.points), self.objectives)))
        solver.close()

    def initialize(self, xs: Any, values: np.ndarray) -> None:
        genes, values = self._encode_population(xs, values)
        self._immigrants = genes[:0], values[:0]
        self._has_converged = False
        self._begin_evolve(genes[: self._get_pygmo_size()], values[: self._get_pygmo_size()])

    def insert_immigrants(self, xs: Any, values: np.ndarray) -> None:
        self._immigrants = self._select_best(self._immigrants, self._encode_population(xs, values))

    def ask(self) -> Any:
        solver = self._solver or self._replay_evolve()
        max_told_count = max(MAX_REPLAYED_EVALUATIONS, _MIN_GENERATIONS * len(self._genes))
        is_cut_off = self._answered_count == len(self._told_values) >= max_told_count
        if solver.points is None or is_cut_off or (len(self._immigrants[0]) and not len(self._told_values)):
            solver = self._begin_next_evolve(solver)
        # If `evolve` evaluates nothing, the algorithm has converged, but `ask` must return a point.
        points = self._genes[:1] if solver.points is None else solver.points
        offset = len(self._told_values) - self._answered_count
        return self._decode_points(points[offset : offset + self.population_size])

    def tell(self, xs: Any, values: np.ndarray) -> None:
        assert self._solver is not None
        self._has_converged = self._solver.points is None
        if not self._has_converged:
            self._told_values = np.concatenate([self._told_values, self._convert_values(values)])
            self._answer_requests()

    def has_converged(self) -> bool:
        return self._has_converged

    def get_state(self) -> dict[str, Any]:
        return {
            "genes": self._genes,
            "values": self._values,
            "seed": self._seed,
            "told_values": self._told_values,
            "checksum": self._checksum,
            "immigrants": self._immigrants,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self._genes, self._values, self._seed = state["genes"], state["values"], state["seed"]
        self._told_values, self._checksum = state["told_values"], state["checksum"]
        self._immigrants = state["immigrants"]

    def _get_pygmo_size(self) -> int:
        """pygmo's NSGA-II requires a multiple of 4."""
        is_rounded = self.objectives > 1 and not self._has_fixed_size
        return self.population_size // 4 * 4 if is_rounded else self.population_size

    def _begin_evolve(self, genes: np.ndarray, values: np.ndarray) -> None:
        self._genes, self._values, self._seed = genes, values, int(self.rng.integers(2**31))
        self._told_values, self._checksum, self._solver = values[:0], 0, None

    def _begin_next_evolve(self, solver: SuspendedSolver) -> SuspendedSolver:
        solver.close()
        population = solver.result
        if population is None:  # It was cut off, so continue from the best points that it has evaluated.
            evaluated = np.concatenate([self._genes[:0], *self._answered_points]), self._told_values
            population = self._select_best((self._genes, self._values), evaluated)
        if len(self._immigrants[0]):
            population = self._select_best(population, self._immigrants)
        self._immigrants = self._genes[:0], self._values[:0]
        self._begin_evolve(*population)
        return self._start_solver()

    def _start_solver(self) -> SuspendedSolver:
        assert isinstance(self.space, NumericSpace)
        low, high, gene_types = self.space.gene_bounds
        margins = _INTEGER_MARGIN * (gene_types != REAL)
        bounds = low - margins, high + margins
        self._answered_count, self._checksum = 0, 0
        self._answered_points: list[np.ndarray] = []
        self._solver = SuspendedSolver(
            partial(_evolve_population, self._algorithm, self._seed, bounds, self._genes, self._values)
        )
        return self._solver

    def _replay_evolve(self) -> SuspendedSolver:
        expected_checksum = self._checksum
        solver = self._start_solver()
        self._answer_requests()
        if self._checksum != expected_checksum:
            raise RuntimeError(
                "evolve requested other points than before for the same seed, so its state cannot be restored. "
                "Give the algorithm a set_seed method that seeds all its random numbers."
            )
        return solver

    def _answer_requests(self) -> None:
        """Resume the solver for each request whose values are all told."""
        solver = self._solver
        assert solver is not None
        while (points := solver.points) is not None and self._answered_count + len(points) <= len(self._told_values):
            values = self._told_values[self._answered_count : self._answered_count + len(points)]
            self._answered_count += len(points)
            self._answered_points.append(points)
            self._checksum = zlib.crc32(points.tobytes(), self._checksum)
            solver.send_values(values)

    def _select_best(self, *populations: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        genes, values = map(np.concatenate, zip(*populations, strict=True))
        rows = rank_scores(np.column_stack([np.zeros(len(values)), values]))[: len(self._genes)]
        return genes[rows], values[rows]

    def _convert_values(self, values: np.ndarray) -> np.ndarray:
        return values.clip(-_FAILURE_VALUE, _FAILURE_VALUE).reshape(-1, self.objectives)

    def _encode_population(self, xs: Any, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.array([self.space.encode(x) for x in xs]).view(np.float64), self._convert_values(values)

    def _decode_points(self, points: np.ndarray) -> Any:
        assert isinstance(self.space, NumericSpace)
        low, high, gene_types = self.space.gene_bounds
        genes = np.fmin(np.fmax(np.where(gene_types == REAL, points, np.rint(points)), low), high)  # Also maps NaN.
        return self.space.decode(genes.view(np.uint64))


class _CallbackProblem:
    """A pygmo user-defined problem that delegates to `evaluate`."""

    def __init__(self, evaluate: Evaluate, bounds: tuple[np.ndarray, np.ndarray], objective_count: int) -> None:
        self._evaluate, self._bounds, self._objective_count = evaluate, bounds, objective_count

    def fitness(self, x: np.ndarray) -> np.ndarray:
        return self.batch_fitness(x)

    def batch_fitness(self, xs: np.ndarray) -> np.ndarray:
        return self._evaluate(np.array(xs, np.float64).reshape(-1, len(self._bounds[0]))).ravel()

    def get_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return self._bounds

    def get_nobj(self) -> int:
        return self._objective_count

    def __deepcopy__(self, memo: Any) -> _CallbackProblem:
        return self


def _evolve_population(
    algorithm: Any, seed: int, bounds: Any, genes: np.ndarray, values: np.ndarray, evaluate: Evaluate
) -> tuple[np.ndarray, np.ndarray]:
    import pygmo

    algorithm = copy.deepcopy(algorithm)
    _configure_algorithm(algorithm, seed)
    population = pygmo.population(_CallbackProblem(evaluate, bounds, values.shape[1]), seed=seed)
    for x, fitness in zip(genes, values, strict=True):
        population.push_back(x, fitness)
    population = algorithm.evolve(population)
    return population.get_x(), population.get_f()


def _configure_algorithm(algorithm: Any, seed: int) -> None:
    """Seed a `pygmo.algorithm` and any that it contains, and make them evaluate in batches where they can."""
    import pygmo

    implementation = _extract_implementation(algorithm)
    if algorithm.has_set_seed():
        algorithm.set_seed(seed)
    if hasattr(implementation, "set_random_sr_seed"):  # A local solver's choice of its starting individual.
        implementation.set_random_sr_seed(seed)
    if hasattr(implementation, "set_bfe"):
        implementation.set_bfe(pygmo.bfe(pygmo.member_bfe()))
    if hasattr(implementation, "inner_algorithm"):
        _configure_algorithm(implementation.inner_algorithm, seed + 1)


def _extract_implementation(algorithm: Any) -> Any:
    """Return a reference to the object within a `pygmo.algorithm`, which only its exact type can extract."""
    import pygmo

    classes = [item for item in vars(pygmo.core).values() if isinstance(item, type)]
    return next(found for item in (*classes, object) if (found := algorithm.extract(item)) is not None)
