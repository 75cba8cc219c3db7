"""The algorithms that run local searches: their parameters and profiles."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from raypga.algorithms.base import Algorithm, GenomePredicate, ProblemInfo, estimate_population_bytes
from raypga.algorithms.convergence import get_gene_bounds
from raypga.algorithms.local import coordinate_search, lbfgs
from raypga.algorithms.local.adapter import DescentAdapter, get_generation_length
from raypga.algorithms.local.protocol import MAX_BATCH_ROWS, Search, Start, Subspace, get_values
from raypga.algorithms.profile import AlgorithmProfile
from raypga.core.deme import DemeState
from raypga.core.engine import IslandAlgorithm
from raypga.errors import UsageError
from raypga.spaces.numeric import REAL
from raypga.validation import check_choice

MAX_SQP_GENES = 300  # An iteration takes cubic time.
MAX_MODEL_GENES = 40  # A fit takes time in the sixth power.
# Relative to 1 for DE. `python benchmarks/numeric_fit.py` refits both tables.
BUDGET_WEIGHTS = {
    "QuasiNewton": 0.4,
    "CoordinateSearch": 2.0,
    "QuadraticCMAES": 2.0,
    "hopping with L-BFGS": 0.3,
    "hopping with SQP": 3.0,
    "hopping with CMA-ES": 0.3,
}
LEADER_FACTORS = {"hopping with L-BFGS": 17.0}
_TRIAL_EVALUATIONS_PER_GENE, _MIN_TRIAL_BUDGET_PER_GENE = 300, 2500
_POPULATION_SIZE = 2  # The incumbent and one random genome. The population only provides the first start.
_BATCH_SECONDS = 6e-5  # The overhead of one batch that is asked and told in Python.


@dataclass(frozen=True, repr=False)
class DescentAlgorithm(Algorithm):
    is_steady_state: ClassVar[bool] = True
    should_hop: ClassVar[bool] = False

    def run_search(self, problem_info: ProblemInfo, start: Start) -> Search[None]:
        """Search from the first row of `start`."""
        raise NotImplementedError

    def resolve_defaults(self, problem_info: ProblemInfo) -> Self:
        self.require_one_objective(problem_info)
        gene_count = len(get_gene_bounds(self, problem_info).low)
        if problem_info.has_custom_operators:
            raise UsageError(
                f"{type(self).__name__} must evaluate its own candidates, which crossover, mutation and improve would "
                "change. Omit those, or use DE or CMAES."
            )
        if self.needs_residuals(problem_info) and gene_count > MAX_SQP_GENES:
            raise UsageError(
                f"With constraints, {self!r} supports at most {MAX_SQP_GENES} variables; got {gene_count:,}. Use CMAES."
            )
        return self

    def create_state(self, problem_info: ProblemInfo, deme: DemeState) -> DescentAdapter:
        search_function = functools.partial(self.run_search, problem_info)
        return DescentAdapter(search_function, problem_info, deme, self.should_hop)

    def get_max_batch_size(self, size: int) -> int:
        return max(size, MAX_BATCH_ROWS)

    def propose_genome(self, island_algorithm: IslandAlgorithm, is_known: GenomePredicate) -> np.ndarray:
        assert isinstance(island_algorithm, DescentAdapter)
        return island_algorithm.propose_genome(is_known)

    def record_residuals(self, island_algorithm: IslandAlgorithm, genome: np.ndarray, residuals: np.ndarray) -> None:
        assert isinstance(island_algorithm, DescentAdapter)
        island_algorithm.record_residuals(genome, residuals)

    def _create_profile(
        self,
        problem_info: ProblemInfo,
        evaluation_count: float,
        candidate_seconds: float,
        batch_size: float,
        weight_name: str = "",
    ) -> AlgorithmProfile:
        """`evaluation_count` is that of a first round, and `batch_size` the mean over its batches."""
        gene_count = problem_info.space.gene_count
        row_count = MAX_BATCH_ROWS + lbfgs.MAX_PAIR_COUNT + coordinate_search.GRID_SIZE * 4
        generation_length = get_generation_length(gene_count, _POPULATION_SIZE)
        return AlgorithmProfile(
            family=type(self).__name__,
            estimate_generation_count=lambda size: evaluation_count / generation_length,
            estimate_candidate_seconds=lambda size: candidate_seconds + 2e-9 * gene_count,
            estimate_memory_bytes=lambda size: estimate_population_bytes(problem_info, size + row_count),
            initial_population_size=_POPULATION_SIZE,
            max_population_size=_POPULATION_SIZE,
            batches_per_generation=generation_length / _POPULATION_SIZE,
            mean_batch_size=batch_size,
            is_local=not self.should_hop,
            budget_weight=BUDGET_WEIGHTS[weight_name or type(self).__name__],
            max_unimproved_rounds=1,
            has_adjustable_length=self.should_hop,
        )


def _run_quasi_newton(problem_info: ProblemInfo, start: Start) -> Search[None]:
    bounds = get_gene_bounds(QuasiNewton(), problem_info)
    if not problem_info.is_constrained:
        return lbfgs.run_lbfgs(bounds, start)
    from raypga.algorithms.local.sqp import run_sqp

    return run_sqp(Subspace(bounds, start.genes[0], bounds.gene_types == REAL), start)


def _estimate_gradient_batch_size(problem_info: ProblemInfo) -> float:
    """An iteration has one batch of differences, and about three single trials."""
    return 1 + problem_info.space.gene_count / 4


def _estimate_quasi_newton_seconds(problem_info: ProblemInfo) -> float:
    gene_count = problem_info.space.gene_count
    iteration_seconds = 6e-4 + 1e-8 * gene_count**3 if problem_info.is_constrained else 5 * _BATCH_SECONDS
    return iteration_seconds / (gene_count + 2)


@dataclass(frozen=True, repr=False)
class QuasiNewton(DescentAlgorithm):
    """A local search on finite differences: L-BFGS, or with constraints SciPy's SLSQP.

    It varies the real variables only. It ends after a few gradients if the function is noisy, stepped or fails.
    """

    def run_search(self, problem_info: ProblemInfo, start: Start) -> Search[None]:
        return _run_quasi_newton(problem_info, start)

    def needs_residuals(self, problem_info: ProblemInfo) -> bool:
        return problem_info.is_constrained

    def create_profile(self, problem_info: ProblemInfo) -> AlgorithmProfile:
        evaluation_count = 12 * (problem_info.space.gene_count + 2)
        return self._create_profile(
            problem_info,
            evaluation_count,
            _estimate_quasi_newton_seconds(problem_info),
            _estimate_gradient_batch_size(problem_info),
        )


@dataclass(frozen=True, repr=False)
class CoordinateSearch(DescentAlgorithm):
    """A global search along each axis, for a sum of terms of one variable each.

    It ends after three evaluations if those show that the variables interact.
    """

    def run_search(self, problem_info: ProblemInfo, start: Start) -> Search[None]:
        subspace, value = (
            Subspace(get_gene_bounds(self, problem_info), start.genes[0]),
            get_values(start.scores).item(0),
        )
        if subspace.size and math.isfinite(value):
            yield from coordinate_search.run_coordinate_search(subspace, value, start)

    def create_profile(self, problem_info: ProblemInfo) -> AlgorithmProfile:
        gene_count = problem_info.space.gene_count
        evaluation_count = 2 * coordinate_search.GRID_SIZE * gene_count
        profile = self._create_profile(problem_info, evaluation_count, 2e-5 / gene_count + 2e-7, 6 + 1.4 * gene_count)
        return profile._replace(min_evaluation_count=0.8 * evaluation_count)


@dataclass(frozen=True, repr=False)
class QuadraticCMAES(DescentAlgorithm):
    """CMA-ES that evaluates only the candidates that a quadratic model cannot rank, and tries the model's minimum.

    It needs a fraction of the evaluations of `CMAES`, and takes about half a millisecond for each.
    """

    def resolve_defaults(self, problem_info: ProblemInfo) -> Self:
        if (gene_count := problem_info.space.gene_count) > MAX_MODEL_GENES:
            raise UsageError(
                f"QuadraticCMAES supports at most {MAX_MODEL_GENES} variables; got {gene_count:,}. Use CMAES."
            )
        return super().resolve_defaults(problem_info)

    def run_search(self, problem_info: ProblemInfo, start: Start) -> Search[None]:
        from raypga.algorithms.local.quadratic_cmaes import run_quadratic_cmaes

        return run_quadratic_cmaes(problem_info, start)

    def create_profile(self, problem_info: ProblemInfo) -> AlgorithmProfile:
        gene_count = problem_info.space.gene_count
        return self._create_profile(problem_info, 60 * gene_count, 4e-4 + 3e-11 * gene_count**6, 2)


@dataclass(frozen=True, repr=False)
class BasinHopping(DescentAlgorithm):
    """Repeated local searches, each from a perturbation of one of the best distinct optima so far.

    Parameters
    ----------
    solver
        "gradient" for the search of `QuasiNewton`, or "cmaes" for a function with kinks or steps.
    """

    should_hop: ClassVar[bool] = True

    solver: str = "gradient"

    def __post_init__(self) -> None:
        check_choice("solver", self.solver, ["gradient", "cmaes"])

    def run_search(self, problem_info: ProblemInfo, start: Start) -> Search[None]:
        if self.solver == "gradient":
            return _run_quasi_newton(problem_info, start)
        from raypga.algorithms.local.embedded_cmaes import run_local_cmaes

        return run_local_cmaes(problem_info, start)

    def needs_residuals(self, problem_info: ProblemInfo) -> bool:
        return problem_info.is_constrained and self.solver == "gradient"

    def create_profile(self, problem_info: ProblemInfo) -> AlgorithmProfile:
        gene_count = problem_info.space.gene_count
        if self.solver == "cmaes":
            name, evaluation_count = "hopping with CMA-ES", 300 * gene_count
            seconds, batch_size = _BATCH_SECONDS / 8 + 2e-10 * gene_count**2, 3 + 3 * math.log(gene_count)
        else:
            name = "hopping with SQP" if problem_info.is_constrained else "hopping with L-BFGS"
            evaluation_count, seconds = 60 * (gene_count + 2), _estimate_quasi_newton_seconds(problem_info)
            batch_size = _estimate_gradient_batch_size(problem_info)
        profile = self._create_profile(problem_info, evaluation_count, seconds, batch_size, name)
        if 0 < problem_info.max_evaluations < _MIN_TRIAL_BUDGET_PER_GENE * gene_count:
            return profile  # The populations need all of a smaller budget.
        trial_count = _TRIAL_EVALUATIONS_PER_GENE * gene_count
        return profile._replace(leader_weight_factor=LEADER_FACTORS.get(name, 1.0), trial_evaluation_count=trial_count)
