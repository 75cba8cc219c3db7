"""`Surrogate`: the model-assisted search as an algorithm of the engine."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from raypga.algorithms.base import Algorithm, GenomePredicate, ProblemInfo, estimate_population_bytes
from raypga.algorithms.convergence import get_gene_bounds
from raypga.algorithms.profile import AlgorithmProfile
from raypga.algorithms.python_engine import PythonIslandAlgorithm, limit_blas_threads, update_population
from raypga.algorithms.surrogate.search import SurrogateSearch, estimate_proposal_seconds, get_initial_sample_count
from raypga.core.deme import CONVERGED, CONVERGENCE_STATUS, GENERATION, DemeState
from raypga.core.engine import (
    IslandAlgorithm,
    finish_ask,
    finish_tell,
)
from raypga.core.population import Population
from raypga.core.scores import rank_scores
from raypga.errors import UsageError
from raypga.spaces.numeric import GeneBounds

_MAX_GENES = 1000  # The models take cubic time.
_MAX_KNOWN_INDIVIDUALS = 2000
_EVALUATIONS_PER_GENE = 200  # Until convergence, for the predicted time of a run without a budget.


@dataclass(frozen=True, repr=False)
class Surrogate(Algorithm):
    """Proposes candidates from quadratic and radial basis function models of the evaluations so far.

    It takes about a millisecond for each candidate, so it suits a costly fitness.
    """

    is_steady_state: ClassVar[bool] = True

    def resolve_defaults(self, problem_info: ProblemInfo) -> Self:
        self.require_one_objective(problem_info)
        if (gene_count := len(get_gene_bounds(self, problem_info).low)) > _MAX_GENES:
            raise UsageError(f"Surrogate supports at most {_MAX_GENES:,} variables; got {gene_count:,}. Use CMAES.")
        return self

    def create_profile(self, problem_info: ProblemInfo) -> AlgorithmProfile:
        gene_count = problem_info.space.gene_count
        sample_count = get_initial_sample_count(gene_count)
        return AlgorithmProfile(
            family="Surrogate",
            estimate_generation_count=lambda size: _EVALUATIONS_PER_GENE * gene_count / size,
            estimate_candidate_seconds=lambda size: estimate_proposal_seconds(gene_count),
            estimate_memory_bytes=lambda size: estimate_population_bytes(problem_info, size + _MAX_KNOWN_INDIVIDUALS),
            initial_population_size=sample_count,
            max_population_size=sample_count,
        )

    def create_state(self, problem_info: ProblemInfo, deme: DemeState) -> SurrogateAdapter:
        return SurrogateAdapter(get_gene_bounds(self, problem_info), problem_info, deme)

    def propose_genome(self, island_algorithm: IslandAlgorithm, is_known: GenomePredicate) -> np.ndarray:
        assert isinstance(island_algorithm, SurrogateAdapter)
        return island_algorithm.propose_genomes(1)[0]


class SurrogateAdapter(PythonIslandAlgorithm):
    """The `IslandAlgorithm` of `Surrogate`. The deme's population holds the best individuals."""

    def __init__(self, bounds: GeneBounds, problem_info: ProblemInfo, deme: DemeState) -> None:
        super().__init__()
        self._problem_info = problem_info
        self._search = SurrogateSearch(bounds, np.random.SeedSequence(deme.rng.tolist()), problem_info.is_noisy)
        self._recorded_count = 0  # 0 until the initial population is recorded.

    def propose_genomes(self, count: int) -> np.ndarray:
        with limit_blas_threads():
            return np.array([self._search.propose_candidate() for _ in range(count)]).view(np.uint64)

    def insert_immigrants(self, deme: DemeState, rows: np.ndarray, immigrants: Population) -> None:
        self._record_initial_individuals(deme)
        self._record_population(immigrants)
        self._engine_hooks.insert_immigrants(deme, rows, immigrants)

    def get_state(self, has_open_batch: bool) -> dict[str, np.ndarray]:
        return self._search.get_state() | {"recorded_count": np.array([self._recorded_count])}

    def get_state_shapes(self, has_open_batch: bool) -> dict[str, tuple[int, ...] | None]:
        return dict.fromkeys(self.get_state(has_open_batch))

    def set_state(self, state: Mapping[str, np.ndarray], has_open_batch: bool) -> None:
        self._search.set_state(dict(state))
        self._recorded_count = int(state["recorded_count"][0])

    def close(self) -> None:
        pass

    def _ask_candidates(self, deme: DemeState) -> None:
        """In a stream the one row is a placeholder, which any result of `Surrogate.propose_genome` replaces."""
        self._record_initial_individuals(deme)
        count = 1 if self._problem_info.is_streaming else len(deme.genomes)
        deme.candidates[:count] = deme.genomes[:1] if self._problem_info.is_streaming else self.propose_genomes(count)
        finish_ask(deme, count)

    def _tell_scores(self, deme: DemeState, batch: Population) -> None:
        self._record_population(batch)
        update_population(deme, batch, self._problem_info.is_noisy)
        if self._search.has_converged:
            deme.counters[CONVERGENCE_STATUS] = CONVERGED
        finish_tell(deme, bool(self._recorded_count // len(deme.genomes) > deme.counters[GENERATION] + 1), False)

    def _record_initial_individuals(self, deme: DemeState) -> None:
        if self._recorded_count:
            return
        if known := self._problem_info.known_individuals:
            members = {genome.tobytes() for genome in deme.genomes}
            rows = rank_scores(known.scores)[:_MAX_KNOWN_INDIVIDUALS][::-1]
            self._record_population(known.select_rows([i for i in rows if known.genomes[i].tobytes() not in members]))
        self._record_population(Population(deme.genomes, deme.scores))
        self._recorded_count = len(deme.genomes)

    def _record_population(self, population: Population) -> None:
        with limit_blas_threads():
            for genes, scores in zip(population.genomes.view(np.float64).copy(), population.scores.copy(), strict=True):
                self._search.record_result(genes, scores)
        self._recorded_count += len(population.genomes)
