"""The `IslandAlgorithm` that runs searches in a deme, one after another or, in a stream, several at once."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from raypga.algorithms.base import GenomePredicate, ProblemInfo
from raypga.algorithms.local.descent import Descent, SearchFunction
from raypga.algorithms.local.hopping import OptimumArchive, draw_uniform_genes
from raypga.algorithms.local.protocol import Start, join_outcomes
from raypga.algorithms.python_engine import PythonIslandAlgorithm
from raypga.core.deme import ACTIVE, CONVERGED, CONVERGENCE_STATUS, GENERATION, DemeState
from raypga.core.engine import NO_LIMIT, finish_ask, finish_tell
from raypga.core.population import Population
from raypga.core.scores import rank_scores
from raypga.spaces.numeric import REAL, NumericSpace
from raypga.trees import read_tree, write_tree

_MAX_START_ROWS = 64
_MAX_DESCENT_COUNT = 4096  # Beyond it the oldest is dropped, since the caller may never tell its candidates.
_MAX_KNOWN_PROPOSALS = 100
_FAILURE = np.array([0.0, np.inf])


def get_generation_length(gene_count: int, size: int) -> int:
    """Return the evaluations that count as a generation: a gradient and a few trials."""
    return gene_count + size


class DescentAdapter(PythonIslandAlgorithm):
    """The first descent starts from the deme's best individual, and so does one after a better immigrant.

    Other descents hop from the archive if `should_hop`, and else start at random. The deme has converged when the
    oldest descent ends: at once, or with `should_hop` after the planned evaluations or if hops find nothing new.
    """

    def __init__(
        self,
        search_function: SearchFunction,
        problem_info: ProblemInfo,
        deme: DemeState,
        should_hop: bool,
    ) -> None:
        super().__init__()
        assert isinstance(problem_info.space, NumericSpace)
        self._search_function, self._problem_info, self._should_hop = search_function, problem_info, should_hop
        self._bounds, self._deme, self._entropy = problem_info.space.gene_bounds, deme, deme.rng.tolist()
        self._min_evaluation_count = (problem_info.deme_evaluation_count or NO_LIMIT) if should_hop else 0
        self._archive = OptimumArchive(self._bounds, problem_info.is_constrained)
        self._descents: list[Descent] = []
        self._residuals: dict[bytes, np.ndarray] = {}  # By genome, until its scores are told.
        self._start_count = self._told_count = self._converged_count = 0
        self._should_start_at_best = True
        # An earlier round's incumbent needs no descent.
        self._is_best_converged = problem_info.known_individuals is None

    def propose_genome(self, is_known: GenomePredicate) -> np.ndarray:
        """The oldest descent that has a candidate goes first. A known genome counts as a failure."""
        for _ in range(_MAX_KNOWN_PROPOSALS):
            unissued = (item for item in self._descents if item.issued_count < len(_get_request(item)))
            descent = next(unissued, None) or self._start_descent()
            genome = _get_request(descent)[descent.issued_count].view(np.uint64)
            descent.issued_count += 1
            if not is_known(genome):
                break
            descent.record_outcome(descent.issued_count - 1, _FAILURE)
            self._remove_finished_descents()
        return genome

    def record_residuals(self, genome: np.ndarray, residuals: np.ndarray) -> None:
        genes = genome.view(np.float64)
        if not self._problem_info.is_streaming or any(item.find_awaited_rows(genes) for item in self._descents):
            self._residuals[genome.tobytes()] = residuals

    def insert_immigrants(self, deme: DemeState, rows: np.ndarray, immigrants: Population) -> None:
        best = immigrants.select_rows(rank_scores(immigrants.scores)[:1])
        if best.scores.tolist() < [min(deme.scores.tolist())] and len(best.scores):
            self._should_start_at_best, self._converged_count = True, self._told_count
            deme.counters[CONVERGENCE_STATUS] = ACTIVE
        self._engine_hooks.insert_immigrants(deme, rows, immigrants)

    def get_state(self, has_open_batch: bool) -> dict[str, np.ndarray]:
        counters = [self._start_count, self._told_count, self._converged_count, self._should_start_at_best]
        descents = [descent.get_state() for descent in self._descents]
        tree = [self._entropy, counters, self._archive.get_state(), descents, self._residuals]
        return {"snapshot": np.frombuffer(b"".join(write_tree(tree)), np.uint8)}

    def get_state_shapes(self, has_open_batch: bool) -> dict[str, tuple[int, ...] | None]:
        return {"snapshot": None}

    def set_state(self, state: Mapping[str, np.ndarray], has_open_batch: bool) -> None:
        self._entropy, counters, archive, descents, self._residuals = read_tree(state["snapshot"].tobytes())
        self._start_count, self._told_count, self._converged_count, self._should_start_at_best = counters
        self._archive.set_state(archive)
        self._descents = [Descent.restore_state(self._search_function, item) for item in descents]
        self._remove_finished_descents()

    def close(self) -> None:
        for descent in self._descents:
            descent.release_search()

    def _ask_candidates(self, deme: DemeState) -> None:
        """In a stream the one row is a placeholder, which any result of `propose_genome` replaces."""
        if self._problem_info.is_streaming:
            request = deme.genomes[:1]
        else:
            request = _get_request(self._descents[0] if self._descents else self._start_descent()).view(np.uint64)
        deme.candidates[: len(request)] = request
        finish_ask(deme, len(request))

    def _tell_scores(self, deme: DemeState, batch: Population) -> None:
        outcomes = batch.scores.copy()
        if self._residuals:
            keys = [genome.tobytes() for genome in batch.genomes]
            rows = [np.append(row, self._residuals.get(key, ()))[None] for row, key in zip(outcomes, keys, strict=True)]
            outcomes = join_outcomes(rows)
            for key in keys:
                self._residuals.pop(key, None)
        self._told_count += len(outcomes)
        if self._problem_info.is_streaming:
            for descent in self._descents:
                for row in descent.find_awaited_rows(batch.genomes[0].view(np.float64)):
                    descent.record_outcome(row, outcomes[0])
        elif self._descents:
            self._descents[0].send_outcomes(outcomes)
        best_row, worst_row = rank_scores(batch.scores)[0], rank_scores(deme.scores)[-1]
        if batch.scores[best_row].tolist() < deme.scores[worst_row].tolist():
            deme.genomes[worst_row], deme.scores[worst_row] = batch.genomes[best_row], batch.scores[best_row]
        self._remove_finished_descents()
        generation_length = get_generation_length(len(self._bounds.low), len(deme.genomes))
        finish_tell(deme, bool(self._told_count // generation_length > deme.counters[GENERATION]), False)

    def _start_descent(self) -> Descent:
        """A descent that ends without a request is followed by one from a new point, which has to be evaluated."""
        while True:
            generator = np.random.default_rng([*self._entropy, self._start_count])
            self._start_count += 1
            descent = Descent(self._search_function, *self._create_start(generator))
            self._descents = [*self._descents[-_MAX_DESCENT_COUNT:], descent]
            if descent.request is not None:
                return descent
            self._remove_finished_descents()

    def _create_start(self, generator: np.random.Generator) -> tuple[Start, int]:
        """Return it with the move that produced it, or -1."""
        seed, rival_value, move = int(generator.integers(2**62)), self._problem_info.incumbent_value, -1
        if self._should_start_at_best:
            self._should_start_at_best = False
            genes, scores = self._list_best_individuals()
            if not (self._should_hop and self._is_best_converged and self._start_count == 1):
                return Start(genes, scores, seed, rival_value, None), move
            self._archive.add_optimum(genes[0], scores[0])
        origin = None
        if self._should_hop and len(self._archive.genes):
            genes, origin, move = self._archive.draw_hop(generator)
            rival_value = self._archive.get_rival_value()
        else:
            genes = draw_uniform_genes(self._bounds, generator)
        return Start(genes[None], np.full((1, 2), np.nan), seed, rival_value, origin), move

    def _list_best_individuals(self) -> tuple[np.ndarray, np.ndarray]:
        """In a run's first descent, add the centroid of the random points, which is closer to most optima."""
        population = Population(self._deme.genomes, self._deme.scores)
        known = self._problem_info.known_individuals if self._start_count == 1 else None
        if known and len(known.genomes) > len(population.genomes):
            population = known
        genomes, scores = population.select_rows(rank_scores(population.scores)[:_MAX_START_ROWS])
        genes, (low, high, gene_types) = genomes.view(np.float64), self._bounds
        centroid = np.where(gene_types == REAL, genes.mean(axis=0).clip(low, high), genes[0])
        if known and not (genes == centroid).all(axis=1).any():
            return np.vstack([genes, centroid]), np.vstack([scores, [np.nan, np.nan]])
        return genes, scores

    def _remove_finished_descents(self) -> None:
        if not (finished := [item for item in self._descents if item.request is None]):
            return
        # In a stream, the descents that only occupy idle workers do not end the round.
        has_leader_finished = self._descents[0].request is None
        self._descents = [item for item in self._descents if item.request is not None]
        for descent in finished if self._should_hop else ():
            has_succeeded = self._archive.add_optimum(descent.best_genes, np.array(descent.best_scores))
            if descent.move >= 0:
                self._archive.record_move(descent.move, has_succeeded, descent.evaluation_count)
        is_long_enough = self._told_count - self._converged_count >= self._min_evaluation_count
        if has_leader_finished and (is_long_enough or self._archive.is_unimodal):
            self._deme.counters[CONVERGENCE_STATUS] = ACTIVE if self._should_start_at_best else CONVERGED


def _get_request(descent: Descent) -> np.ndarray:
    assert descent.request is not None
    return descent.request
