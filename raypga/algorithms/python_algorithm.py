"""The adapter that runs a `CustomAlgorithm` in the engine's loop."""

from __future__ import annotations

import copy
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from raypga.algorithms.base import Algorithm, ProblemInfo
from raypga.algorithms.custom import CustomAlgorithm
from raypga.algorithms.decoded_values import call_user_code, decode_population, get_parameter_names
from raypga.algorithms.profile import AlgorithmProfile
from raypga.algorithms.python_engine import PythonIslandAlgorithm, update_population
from raypga.core.deme import (
    CONVERGED,
    CONVERGENCE_STATUS,
    GENERATION,
    LAST_IMPROVED_GENERATION,
    LAST_PROGRESS_GENERATION,
    DemeState,
)
from raypga.core.engine import (
    finish_ask,
    finish_tell,
)
from raypga.core.population import Population
from raypga.core.scores import rank_scores
from raypga.errors import EvaluationError, UsageError
from raypga.spaces import Integer, Real
from raypga.trees import read_tree, write_tree
from raypga.validation import check_integer

_DEFAULT_POPULATION_SIZE, _MAX_POPULATION_SIZE = 32, 2**12


@dataclass(frozen=True, repr=False)
class PythonAlgorithm(Algorithm):
    """The placeholder of a `CustomAlgorithm` in a plan. The instance is `ProblemInfo.user_code[key]`."""

    accepts_other_candidates: ClassVar[bool] = False

    name: str
    fingerprint: str  # Of the instance's parameters.
    population: int | None = None  # The instance's `population_size`, if it sets one.
    min_population: int | None = None  # Its `min_population_size` for this problem.

    @property
    def key(self) -> str:
        return f"{self.name}:{self.fingerprint}"

    def resolve_defaults(self, problem_info: ProblemInfo) -> Self:
        if (prototype := problem_info.user_code.get(self.key)) is None:
            raise UsageError(
                f"The plan uses the custom algorithm {self!r}. Pass the same algorithm= with equal attributes."
            )
        for method in ("ask", "tell"):
            if getattr(type(prototype), method) is getattr(CustomAlgorithm, method):
                raise UsageError(f"{self.name} must define the method {method}. See help(raypga.CustomAlgorithm).")
        min_size = check_integer(f"{self.name}.min_population_size", prototype.min_population_size)
        size = getattr(prototype, "population_size", None)
        size = None if size is None else check_integer(f"{self.name}.population_size", size, min_size)
        checked_size = size or max(min_size, _DEFAULT_POPULATION_SIZE)
        instance = _copy_instance(prototype, problem_info, checked_size, np.random.SeedSequence(0))
        instance.check_problem()
        return replace(self, population=size, min_population=int(instance.min_population_size))

    def create_profile(self, problem_info: ProblemInfo) -> AlgorithmProfile:
        min_size = max(2, self.population or self.min_population or 2)
        return (
            super()
            .create_profile(problem_info)
            ._replace(
                min_population_size=min_size,
                initial_population_size=max(min_size, self.population or _DEFAULT_POPULATION_SIZE),
                max_population_size=max(min_size, self.population or _MAX_POPULATION_SIZE),
            )
        )

    def create_state(self, problem_info: ProblemInfo, deme: DemeState) -> PythonAdapter:
        return PythonAdapter(problem_info.user_code[self.key], problem_info, self.population or len(deme.genomes))

    def get_display_name(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"{self.name}(<{self.fingerprint}>)"


class PythonAdapter(PythonIslandAlgorithm):
    """The `IslandAlgorithm` of a `CustomAlgorithm`.

    The stored state is a snapshot from the last call that succeeded, other than `ask`. The deme changes only after
    such a call, so the two are consistent after an exception. A restore repeats the `ask` of an open batch.
    """

    def __init__(self, prototype: CustomAlgorithm, problem_info: ProblemInfo, population_size: int) -> None:
        self._prototype, self._problem_info, self._population_size = prototype, problem_info, population_size
        super().__init__(stagnation_limit=50 + 10 * min(problem_info.space.gene_count, 50))
        self._name = prototype.get_name()
        self._methods_with_violations = {
            method
            for method in ("initialize", "tell", "insert_immigrants")
            if "violations" in get_parameter_names(getattr(prototype, method))
        }
        self._instance: CustomAlgorithm | None = None  # Created on first use, and discarded after an exception.
        self._snapshot = b""  # Empty until `initialize` has succeeded.
        self._told_count = 0
        self._reference_front = np.empty((0, 1 + problem_info.objective_count))  # At the last improvement.

    def insert_immigrants(self, deme: DemeState, rows: np.ndarray, immigrants: Population) -> None:
        self._load_instance(deme)
        self._send_population("insert_immigrants", immigrants)
        self._save_snapshot()
        self._engine_hooks.insert_immigrants(deme, rows, immigrants)

    def get_state(self, has_open_batch: bool) -> dict[str, np.ndarray]:
        return {
            "snapshot": np.frombuffer(self._snapshot, np.uint8),
            "told_count": np.array([self._told_count]),
            "reference_front": self._reference_front,
        }

    def get_state_shapes(self, has_open_batch: bool) -> dict[str, tuple[int, ...] | None]:
        return {"snapshot": None, "told_count": (1,), "reference_front": None}

    def set_state(self, state: Mapping[str, np.ndarray], has_open_batch: bool) -> None:
        self._snapshot, self._told_count = state["snapshot"].tobytes(), int(state["told_count"][0])
        self._reference_front = state["reference_front"].copy()

    def close(self) -> None:
        """Drop the deme's copy, and with it any thread or file that it owns. The next call restores it."""
        self._instance = None

    def _load_instance(self, deme: DemeState) -> None:
        """Create the deme's copy unless it exists: from the snapshot, or else from the evaluated population."""
        if self._instance is not None:
            return
        if not self._snapshot:
            seed = np.random.SeedSequence(deme.rng.tolist())
            self._instance = _copy_instance(self._prototype, self._problem_info, self._population_size, seed)
            population = Population(deme.genomes, deme.scores)
            if self._population_size < len(deme.genomes):
                population = population.select_rows(rank_scores(deme.scores)[: self._population_size])
            self._send_population("initialize", population)
            self._save_snapshot()
            return
        snapshot = read_tree(self._snapshot)
        seed = np.random.SeedSequence(snapshot["entropy"], n_children_spawned=snapshot["spawn_count"])
        self._instance = _copy_instance(self._prototype, self._problem_info, self._population_size, seed)
        self._call_method("set_state", snapshot["state"])
        self._instance.rng.bit_generator.state = snapshot["rng_state"]

    def _save_snapshot(self) -> None:
        assert self._instance is not None
        bit_generator: Any = self._instance.rng.bit_generator
        snapshot = {
            "state": self._call_method("get_state"),
            "rng_state": bit_generator.state,
            "entropy": bit_generator.seed_seq.entropy,
            "spawn_count": bit_generator.seed_seq.n_children_spawned,
        }
        try:
            self._snapshot = b"".join(write_tree(snapshot, is_exact=True))
        except (TypeError, RecursionError) as error:
            raise self._create_return_error(
                "get_state",
                f"{error if isinstance(error, TypeError) else 'a circular reference'}, which cannot be stored. "
                "Define get_state and set_state on dicts, lists, tuples, arrays, numbers, strings, bytes and None",
            ) from None

    def _call_method(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        instance, self._instance = self._instance, None  # An exception may leave it partly updated.
        returned = call_user_code(f"{self._name}.{method}", getattr(instance, method), *arguments, **keywords)
        self._instance = instance
        return returned

    def _send_population(self, method: str, population: Population) -> None:
        takes_violations = method in self._methods_with_violations
        keywords = {"violations": population.scores[:, 0].copy()} if takes_violations else {}
        self._call_method(method, *decode_population(population, self._problem_info, not takes_violations), **keywords)

    def _create_return_error(self, method: str, description: str) -> EvaluationError:
        self._instance = None
        return EvaluationError(f"{self._name}.{method} returned {description}.")

    def _ask_candidates(self, deme: DemeState) -> None:
        self._load_instance(deme)
        xs = self._call_method("ask")
        if not (isinstance(xs, list | tuple) or (isinstance(xs, np.ndarray) and xs.ndim)):
            raise self._create_return_error("ask", f"{reprlib.repr(xs)}; expected a list or an array of points")
        if not 1 <= len(xs) <= self._population_size:
            raise self._create_return_error(
                "ask", f"{len(xs)} points; expected 1 to population_size={self._population_size}"
            )
        for row, x in enumerate(xs):
            try:
                deme.candidates[row] = self._problem_info.space.encode(x)
            except UsageError as error:
                description = f"an invalid point at index {row}: {str(error).removesuffix('.')}"
                raise self._create_return_error("ask", description) from None
        finish_ask(deme, len(xs))

    def _tell_scores(self, deme: DemeState, batch: Population) -> None:
        if self._instance is None:
            self._load_instance(deme)
            self._call_method("ask")
        self._send_population("tell", batch)
        has_converged = self._call_method("has_converged")
        self._save_snapshot()
        if has_converged:
            deme.counters[CONVERGENCE_STATUS] = CONVERGED
        update_population(deme, batch, self._problem_info.is_noisy)
        self._told_count += len(batch.genomes)
        has_generation_ended = self._told_count // self._population_size > deme.counters[GENERATION]
        if has_generation_ended and self._problem_info.objective_count > 1:
            self._record_front_progress(deme)
        finish_tell(deme, bool(has_generation_ended), False)

    def _record_front_progress(self, deme: DemeState) -> None:
        from raypga.core.pareto import has_front_advanced, rank_by_front

        front = deme.scores[rank_by_front(deme.scores.copy(), len(deme.scores), True)[0]]
        if has_front_advanced(self._reference_front, front):
            self._reference_front = front
            deme.counters[[LAST_IMPROVED_GENERATION, LAST_PROGRESS_GENERATION]] = deme.counters[GENERATION] + 1


def _copy_instance(
    prototype: CustomAlgorithm, problem_info: ProblemInfo, population_size: int, seed: np.random.SeedSequence
) -> CustomAlgorithm:
    try:
        instance = copy.deepcopy(prototype)
    except Exception as error:
        raise UsageError(f"{prototype.get_name()} must support copy.deepcopy, which raised {error!r}.") from error
    space = problem_info.space
    vars(instance).update(
        space=space,
        bounds=(space.low.copy(), space.high.copy()) if isinstance(space, Real | Integer) else None,
        objectives=problem_info.objective_count,
        population_size=population_size,
        rng=np.random.Generator(np.random.SFC64(seed)),
    )
    return instance
