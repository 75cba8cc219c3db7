"""The covariance matrix adaptation evolution strategy: parameters, initial state and learning rates."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Self

import numpy as np

from raypga.algorithms.base import Algorithm, ProblemInfo, estimate_population_bytes
from raypga.algorithms.cmaes.kernels import MAX_SPREAD_FRACTION, CMAESState, LearningRates, ask, inject_candidates, tell
from raypga.algorithms.convergence import compute_gene_units, get_gene_bounds
from raypga.algorithms.profile import AlgorithmProfile
from raypga.core.deme import EVALUATED_COUNT, DemeState
from raypga.core.engine import BoundAlgorithm, IslandAlgorithm, bind_algorithm
from raypga.errors import UsageError
from raypga.spaces.numeric import CATEGORICAL, REAL, GeneBounds
from raypga.validation import check_number

MAX_LOCAL_STEP = 0.02  # A `step` up to this value makes the search local.
MAX_FULL_COVARIANCE_GENES = 200
_MAX_CHOICE_VALUES = 10_000
_CHOICE_LEARNING_FACTOR, _MAX_CHOICE_LEARNING_RATE, _CHOICE_MUTATIONS_PER_CANDIDATE = 0.4, 0.3, 0.15
_MARGIN_FRACTION = 0.05
_MIN_DIVISOR = 1e-300  # Replaces a zero divisor.


@dataclass(frozen=True, repr=False)
class CMAES(Algorithm):
    """CMA-ES with the active covariance update. It learns the scales and correlations of the variables.

    The mean starts at the best individual of the initial population, and moves to any immigrant that is better than the
    deme's best. Integers are rounded, and keep a minimum probability of changing.

    Parameters
    ----------
    step
        The initial standard deviation, as a fraction of each variable's range.
    diagonal
        Learn only the scales, so that time and memory are linear in the number of variables, not quadratic.
        Default: True above 200 variables.
    categorical
        Learn a probability for each value of a choice. If False, the values are integers in the order given.
        Default: True up to 10,000 values in all.
    """

    step: float = 0.2
    diagonal: bool | None = None
    categorical: bool | None = None  # Stays None in a space without choices.

    def __post_init__(self) -> None:
        object.__setattr__(self, "step", check_number("step", self.step, 0, 1, inclusive=False))
        for name in ("diagonal", "categorical"):
            if not isinstance(value := getattr(self, name), bool | np.bool_ | None):
                raise UsageError(f"{name}={value!r} must be True, False or None.")

    def resolve_defaults(self, problem_info: ProblemInfo) -> Self:
        self.require_one_objective(problem_info)
        is_large = len(self._find_free_genes(problem_info)) > MAX_FULL_COVARIANCE_GENES
        _, high, gene_types = get_gene_bounds(self, problem_info)
        value_count = (high + 1)[gene_types == CATEGORICAL].sum()
        categorical = value_count <= _MAX_CHOICE_VALUES if self.categorical is None else self.categorical
        return replace(
            self,
            diagonal=is_large if self.diagonal is None else bool(self.diagonal),
            categorical=bool(categorical) if value_count else None,
        )

    def _find_free_genes(self, problem_info: ProblemInfo) -> np.ndarray:
        """Return the indices of the genes of the normal distribution, or only index 0 if it has none."""
        low, high, gene_types = get_gene_bounds(self, problem_info)
        free_genes = np.flatnonzero((low < high) & ((gene_types != CATEGORICAL) | (not self.categorical)))
        return free_genes if len(free_genes) else np.zeros(1, free_genes.dtype)

    def create_profile(self, problem_info: ProblemInfo) -> AlgorithmProfile:
        gene_count = problem_info.space.gene_count
        matrix_nanoseconds = 0 if self.diagonal else 5 * gene_count + 0.16 * gene_count**2
        state_bytes = 8 * gene_count * (14 + (0 if self.diagonal else 2 * gene_count))
        # 1.5 times Hansen's default: slightly slower on convex functions, much more reliable on multimodal ones.
        initial_size = max(8, 6 + int(4.5 * math.log(gene_count)))
        return AlgorithmProfile(
            family="CMAES",
            estimate_generation_count=lambda size: 60.0 + 100.0 * gene_count / math.sqrt(size),
            estimate_candidate_seconds=lambda size: (60 + 2 * gene_count + matrix_nanoseconds) * 1e-9,
            estimate_memory_bytes=lambda size: estimate_population_bytes(problem_info, size) + state_bytes,
            min_population_size=4,
            initial_population_size=initial_size * (3 if problem_info.is_noisy else 1),
            max_population_size=2**13,
            is_local=self.step <= MAX_LOCAL_STEP,
            averages_noise=True,
            budget_weight=0.4 if self.step <= MAX_LOCAL_STEP else 1.0,
            # On a multimodal function, CMA-ES improves only with a large population, which takes several doublings.
            primary_weight_factor=3.0,
            primary_max_unimproved_rounds=3,
        )

    def create_state(self, problem_info: ProblemInfo, deme: DemeState) -> BoundAlgorithm:
        free_genes, size = self._find_free_genes(problem_info), len(deme.genomes)
        low, high, gene_types = bounds = GeneBounds(
            *(column[free_genes] for column in get_gene_bounds(self, problem_info))
        )
        gene_count, is_integer = len(free_genes), gene_types != REAL
        rates, weights = _compute_rates_and_weights(gene_count, size, bool(self.diagonal))
        gene_units = compute_gene_units(bounds)
        # A margin proportional to a wide range would lose the precision of values near the smaller bound.
        margin_scale = np.minimum(high - low, gene_units + np.minimum(abs(low), abs(high)))
        margin = np.where(is_integer, 0.5, np.maximum(_MARGIN_FRACTION * margin_scale, _MIN_DIVISOR))
        # About one candidate in four changes an integer gene, even after the real genes have converged.
        min_integer_std_dev = -0.5 / NormalDist().inv_cdf(1 / (8 * max(is_integer.sum(), 2)))
        min_std_devs = np.where(is_integer, min_integer_std_dev, _MIN_DIVISOR)
        if deme.counters[EVALUATED_COUNT] < size and problem_info.incumbent_value == math.inf:
            # In high dimensions, the centroid of random points is closer to any optimum than the points themselves.
            centre = deme.genomes.view(np.float64).mean(axis=0)[free_genes].clip(low, high)
            deme.candidates.view(np.float64)[size - 1, free_genes] = np.where(is_integer, np.rint(centre) + 0.0, centre)
        # The additional orders of magnitude between the initial and the final step size that wide bounds cause.
        decade_count = (np.log10(high - low + _MIN_DIVISOR) - np.log10(gene_units + _MIN_DIVISOR)).max()
        matrix_size = 0 if self.diagonal else gene_count
        window_length = 10 + min(30 * gene_count // size, 1000)
        state = CMAESState(
            rates=rates,
            max_age=int((2000 + 150 * (gene_count + 3) ** 2 / math.sqrt(size)) * (1 + decade_count / 20)),
            incumbent_value=problem_info.incumbent_value,
            free_genes=free_genes,
            bounds=bounds,
            units=gene_units,
            margin=margin,
            min_std_devs=min_std_devs,
            weights=weights,
            mean=np.zeros(gene_count),
            std_devs=np.maximum(min(self.step, MAX_SPREAD_FRACTION) * (high - low + is_integer), min_std_devs),
            correlation=np.eye(matrix_size),
            cholesky_factor=np.eye(matrix_size),
            step_path=np.zeros(gene_count),
            path=np.zeros(gene_count),
            steps=np.zeros((size, gene_count)),
            squared_norms=np.zeros(size),
            ranked_rows=np.arange(size),
            recent_best_values=np.full(window_length, np.inf),
            scalars=np.array([np.inf, 1.0, 0.0]),
            scratch=np.zeros((3, max(gene_count, size) + 3)),
        )
        bound_algorithm = bind_algorithm(ask, tell, deme, state, stagnation_limit=100 + window_length)
        return self._add_choices(bound_algorithm, problem_info, deme) if self.categorical else bound_algorithm

    def _add_choices(self, normal: BoundAlgorithm, problem_info: ProblemInfo, deme: DemeState) -> BoundAlgorithm:
        from raypga.algorithms.cmaes import choices

        _, high, gene_types = get_gene_bounds(self, problem_info)
        genes = np.flatnonzero(gene_types == CATEGORICAL)
        offsets = np.concatenate([[0], np.cumsum(high[genes] + 1)]).astype(np.int64)
        parent_count = normal.state.rates.effective_parent_count
        state = choices.MixedState(
            normal.state,
            normal.ask_address,
            normal.tell_address,
            learning_rate=min(
                _MAX_CHOICE_LEARNING_RATE, _CHOICE_LEARNING_FACTOR * math.sqrt(parent_count / offsets[-1])
            ),
            initial_concentration=max(0.0, 1 - self.step / CMAES.step),
            mutation_rate=_CHOICE_MUTATIONS_PER_CANDIDATE / max(len(genes), 2),
            genes=genes,
            offsets=offsets,
            probabilities=np.zeros(offsets[-1]),
        )
        return bind_algorithm(choices.ask, choices.tell, deme, state, stagnation_limit=normal.stagnation_limit)

    def adopt_candidates(self, island_algorithm: IslandAlgorithm, deme: DemeState, rows: list[int]) -> None:
        assert isinstance(island_algorithm, BoundAlgorithm)
        inject_candidates(get_normal_state(island_algorithm), deme.candidates.view(np.float64), rows)


def get_normal_state(bound_algorithm: BoundAlgorithm) -> CMAESState:
    state = bound_algorithm.state
    return state if isinstance(state, CMAESState) else state.normal  # type: ignore[no-any-return]


def _compute_rates_and_weights(gene_count: int, size: int, diagonal: bool) -> tuple[LearningRates, np.ndarray]:
    """Return the learning rates and the weight of each rank, from Akimoto and Hansen (2020) and Hansen (2016)."""
    raw_weights = np.array([math.log((size + 1) / (2 * rank)) for rank in range(1, size + 1)])
    positive_weights, negative_weights = raw_weights[: size // 2], raw_weights[size // 2 :]
    effective_parent_count, negative_parent_count = (
        float(weights.sum() ** 2 / (weights * weights).sum()) for weights in (positive_weights, negative_weights)
    )

    def compute_learning_rates(parameter_count: float) -> tuple[float, float]:
        rank_one = 1 / (2 * (parameter_count / gene_count + 1) * (gene_count + 1) ** 0.75 + effective_parent_count / 2)
        rank_mu = (effective_parent_count + 1 / effective_parent_count - 2 + size / (2 * size + 10)) * rank_one
        return rank_one, min(rank_mu, 1 - rank_one)

    rank_one, rank_mu = compute_learning_rates(gene_count if diagonal else gene_count * (gene_count + 1) / 2)
    diagonal_rank_one, diagonal_rank_mu = compute_learning_rates(gene_count)
    negative_weight_sum = min(1 + rank_one / rank_mu, 1 + 2 * negative_parent_count / (effective_parent_count + 2))
    if not diagonal:
        # Keeps the covariance matrix positive definite.
        negative_weight_sum = min(negative_weight_sum, (1 - rank_one - rank_mu) / (gene_count * rank_mu))
    step_path = (effective_parent_count + 2) / (gene_count + effective_parent_count + 5)
    rates = LearningRates(
        effective_parent_count=effective_parent_count,
        step_path=step_path,
        step_damping=1 + step_path + 2 * max(0, math.sqrt((effective_parent_count - 1) / (gene_count + 1)) - 1),
        expected_norm=math.sqrt(gene_count) * (1 - 1 / (4 * gene_count) + 1 / (21 * gene_count**2)),
        path=math.sqrt(effective_parent_count * rank_one) / 2,
        rank_one=rank_one,
        rank_mu=rank_mu,
        diagonal_rank_one=diagonal_rank_one,
        diagonal_rank_mu=diagonal_rank_mu,
        factorization_interval=max(1, int(0.3 / (gene_count * (rank_one + rank_mu)))),
    )
    negative_weights = -negative_weight_sum * negative_weights / negative_weights.sum()
    return rates, np.concatenate([positive_weights / positive_weights.sum(), negative_weights])
