"""The island model: demes that evolve separately and exchange migrants along the edges of a graph."""

from __future__ import annotations

import contextlib
import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from raypga.algorithms.base import CUSTOM, Algorithm, ProblemInfo
from raypga.core.deme import (
    ACTIVE,
    CONVERGED,
    CONVERGENCE_STATUS,
    GENERATION,
    LAST_PROGRESS_GENERATION,
    DemeState,
)
from raypga.core.engine import NO_LIMIT, IslandAlgorithm
from raypga.core.population import Population
from raypga.core.rng import draw_integer, reseed_rng
from raypga.core.scores import rank_scores
from raypga.errors import UsageError
from raypga.jit.decorators import compile_kernel
from raypga.models.base import ACCEPTED_MIGRANT_COUNT, Model
from raypga.validation import check_choice, check_integer, check_number

if TYPE_CHECKING:
    from raypga.models.migration_functions import MigrationFunction

MAX_DEMES = 100_000
MAX_EDGES = 10_000_000


@dataclass(frozen=True, repr=False)
class Islands(Model):
    """The island model. The planner chooses every omitted argument.

    Parameters
    ----------
    demes, deme_size
        The number of demes, and the number of individuals in each: one size, or a list with one size for each deme.
    topology
        Offsets such as "+1+2", "ring", "full", "isolated", "torus", "hypercube" or a networkx graph.
    degree
        The number of neighbours that each deme receives from. Without `topology`, it means "+1...+degree".
    migration_rate
        The fraction of the smallest deme's size that each deme sends to each neighbour, at most 1 / (degree + 1).
    epochs, epoch
        The number of epochs, and the length of each: "converged" or a number of generations.
    emigrants
        The individuals that are copied to the neighbours: "random", "best", or a function `(xs, values, count)` that
        returns `count` indices into `xs`. With "incumbent", a deme sends only its best solution, and takes the best
        that it receives if that is better than its own. It replaces the worst, and there is no `migration_rate`.
    replace
        The individuals that immigrants overwrite: "random", "worst", or a function
        `(xs, values, immigrant_xs, immigrant_values)` that returns, for each immigrant, a distinct index into `xs` or
        None to reject it. Both functions receive points and values as `CustomAlgorithm.tell` does, so lower is better,
        and a seeded NumPy generator if they have a parameter `rng`.
    """

    demes: int | None = None
    deme_size: int | Sequence[int] | None = None
    topology: Any = None
    degree: int | None = None
    migration_rate: float | None = None
    epochs: int | None = None
    epoch: int | str | None = None
    emigrants: str | Callable[..., Any] | None = None
    replace: str | Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        if np.iterable(self.deme_size) and not isinstance(self.deme_size, str | set | dict):
            self._convert_size_list()
        elif self.deme_size is not None:
            object.__setattr__(self, "deme_size", check_integer("deme_size", self.deme_size, 2, NO_LIMIT))
        for name, bounds in {"demes": (1, MAX_DEMES), "degree": (0, NO_LIMIT), "epochs": (1, NO_LIMIT)}.items():
            if getattr(self, name) is not None:
                object.__setattr__(self, name, check_integer(name, getattr(self, name), *bounds))
        if isinstance(self.epoch, str):
            check_choice("epoch", self.epoch, ["converged"])
        elif self.epoch is not None:
            object.__setattr__(self, "epoch", check_integer("epoch", self.epoch))
        if self.migration_rate is not None:
            object.__setattr__(self, "migration_rate", check_number("migration_rate", self.migration_rate, 0, 1))
        for name, choices in {"emigrants": ["random", "best", "incumbent"], "replace": ["random", "worst"]}.items():
            if not callable(policy := getattr(self, name)) and policy != CUSTOM:
                check_choice(name, policy or "random", choices)
        if self.shares_incumbents and (self.migration_rate or self.replace not in (None, "worst")):
            raise UsageError(
                'emigrants="incumbent" replaces the worst individual by one migrant. Omit migration_rate and replace.'
            )
        if self.demes is None and hasattr(self.topology, "number_of_nodes"):
            object.__setattr__(self, "demes", self.topology.number_of_nodes())
        if self.demes is not None and (self.topology is not None or self.degree is not None):
            self._check_topology()

    @property
    def shares_incumbents(self) -> bool:
        return self.emigrants == "incumbent"

    def _convert_size_list(self: Any) -> None:
        sizes = tuple(
            check_integer(f"deme_size[{index}]", size, 2, NO_LIMIT) for index, size in enumerate(self.deme_size)
        )
        if not sizes or self.demes not in (None, len(sizes)):
            raise UsageError(f"deme_size has {len(sizes)} entries; expected one for each of demes={self.demes or 1}.")
        object.__setattr__(self, "deme_size", sizes)
        object.__setattr__(self, "demes", len(sizes))

    def _check_topology(self) -> None:
        degree = self.in_degree
        if self.degree not in (None, degree):
            raise UsageError(f"degree={self.degree} contradicts the topology's {degree}. Omit one of them.")
        if not degree:
            return
        if self.edge_count > MAX_EDGES:
            raise UsageError(
                f"demes={self.demes} with {degree:,} neighbours each have {self.edge_count:,} migration edges; "
                f"the limit is {MAX_EDGES:,}. Use fewer demes or a sparser topology."
            )
        if (self.migration_rate or 0) > 1 / (degree + 1) + 1e-9:
            raise UsageError(
                f"migration_rate={self.migration_rate:g} from each of {degree} neighbours exceeds a deme's size. "
                f"Use at most 1/{degree + 1} or a sparser topology."
            )
        if self.migration_rate == 0 and not self.shares_incumbents:
            raise UsageError(
                f'migration_rate=0 is invalid with degree={degree}. Use migration_rate > 0 or topology="isolated".'
            )
        if self.deme_size is not None and self.migrant_count == 0:
            rate = self.migration_rate or 1 / (degree + 1)
            raise UsageError(
                f"deme_size={self.deme_size} at a migration rate of {rate:.3g} sends no migrant. "
                f"Use deme_size >= {math.ceil(1 / rate - 1e-9)}."
            )

    def create_graph(self) -> Any:
        """Return the networkx graph, in which an edge (u, v) carries migrants from u to v."""
        import topologies

        with _convert_topology_errors():
            if self.topology is None:
                return topologies.regular(self.demes or 1, self.degree or 0)
            return topologies.build(self.topology, self.demes or 1)

    @property
    def _is_standard_topology(self) -> bool:
        """Whether the topology is a name, offsets or a degree, so that all demes have the same degree."""
        return isinstance(self.topology, str | None)

    def _list_receivers(self, deme_indices: Iterable[int]) -> list[list[int]]:
        if isinstance(self.topology, str) and self.topology == "isolated":
            return [[] for _ in deme_indices]  # Avoids importing networkx.
        from topologies.neighbours import define_regular, list_receivers
        from topologies.parsing import parse_topology

        neighbours: Callable[[int], Iterable[int]]
        if not self._is_standard_topology:
            neighbours = self.create_graph().successors
        else:
            with _convert_topology_errors():
                if self.topology is None:
                    neighbours = define_regular(self.demes or 1, self.degree or 0)
                else:
                    neighbours = parse_topology(self.topology, self.demes or 1)
        return [list_receivers(neighbours, index) for index in deme_indices]

    @cached_property
    def _receivers(self) -> list[list[int]]:
        return self._list_receivers(range(self.demes or 1))

    @cached_property
    def in_degree(self) -> int:
        """The maximum number of neighbours that a deme receives from."""
        if self._is_standard_topology:
            return len(self._list_receivers([0])[0])
        return int(np.bincount([v for receivers in self._receivers for v in receivers], minlength=1).max())

    @property
    def edge_count(self) -> int:
        if self._is_standard_topology:
            return (self.demes or 1) * self.in_degree
        return sum(map(len, self._receivers))

    @cached_property
    def migrant_count(self) -> int:
        """The number of emigrants that a deme sends to each neighbour."""
        rate = self.migration_rate or 1 / (self.in_degree + 1)
        return 1 if self.shares_incumbents else int(self.min_deme_size * rate + 1e-9)

    @property
    def has_fixed_size(self) -> bool:
        return self.deme_size is not None

    @cached_property
    def deme_sizes(self) -> tuple[int, ...]:
        if isinstance(self.deme_size, Sequence):
            return tuple(self.deme_size)
        return (self.deme_size or 0,) * (self.demes or 0)

    @property
    def min_deme_size(self) -> int:
        """The size of the smallest deme, or 0 if `deme_size` is omitted."""
        return min(self.deme_size) if isinstance(self.deme_size, Sequence) else self.deme_size or 0

    @property
    def mean_deme_size(self) -> int:
        """The mean size of a deme, rounded up, or 0 if `deme_size` is omitted."""
        sizes = self.deme_size
        return -(-sum(sizes) // len(sizes)) if isinstance(sizes, Sequence) else sizes or 0

    def get_custom_functions(self) -> dict[str, Callable[..., Any]]:
        return {name: policy for name in ("emigrants", "replace") if callable(policy := getattr(self, name))}

    @cached_property
    def _functions(self) -> dict[str, MigrationFunction]:
        """Filled only in the copy that `bind_functions` returns, so that a plan holds no code."""
        return {}

    def bind_functions(self, problem_info: ProblemInfo) -> Self:
        if CUSTOM not in (self.emigrants, self.replace):
            return self
        from raypga.models.migration_functions import MigrationFunction

        names = [name for name in ("emigrants", "replace") if getattr(self, name) == CUSTOM]
        bound_model = copy.copy(self)
        vars(bound_model)["_functions"] = {name: MigrationFunction(name, problem_info) for name in names}
        if self.demes:
            vars(bound_model)["_receivers"] = self._receivers  # Computed once for all the copies.
        return bound_model

    @property
    def max_epochs(self) -> int:
        return self.epochs or NO_LIMIT

    def get_epoch_length(self, epoch: int) -> int | None:
        return None if self.epoch == "converged" else int(self.epoch or NO_LIMIT)

    def assign_individuals(
        self, index: int, individuals: Population, algorithm: Algorithm, problem_info: ProblemInfo
    ) -> Population:
        """After the first round, the incumbent goes to each deme that continues from a solution."""
        if not self.shares_incumbents or problem_info.known_individuals is not None:
            return super().assign_individuals(index, individuals, algorithm, problem_info)
        profile = algorithm.create_profile(problem_info)
        return individuals.select_rows(slice(int(profile.is_local or profile.has_adjustable_length)))

    def accepts_immigrants(self, algorithm: Algorithm, problem_info: ProblemInfo) -> bool:
        return not (self.shares_incumbents and algorithm.create_profile(problem_info).is_independent_restart)

    def select_emigrants(self, index: int, deme: DemeState, island_algorithm: IslandAlgorithm) -> Population | None:
        """Random emigrants differ by neighbour as far as the deme's size allows. Others go to every neighbour."""
        neighbour_count, size = len(self._receivers[index]), len(deme.genomes)
        if not neighbour_count:
            return None
        if self.shares_incumbents:
            return _find_incumbent(deme)
        if self.emigrants == CUSTOM:
            rows = self._functions["emigrants"].select_emigrant_rows(deme, self.migrant_count)
        elif self.emigrants == "best":
            rows = rank_scores(deme.scores)[: self.migrant_count]
        else:
            rows = _draw_random_rows(deme, size, self.migrant_count * min(neighbour_count, size // self.migrant_count))
        return Population(deme.genomes[rows], deme.scores[rows])

    @cached_property
    def _routes(self) -> tuple[np.ndarray, list[int]]:
        """The rows of the concatenated emigrants, sorted by receiver, and the offset of each receiver's rows."""
        blocks: list[list[int]] = [[] for _ in self._receivers]
        first_block = 0
        for receivers, size in zip(self._receivers, self.deme_sizes, strict=True):
            max_block_count = 1 if self.emigrants in ("best", "incumbent", CUSTOM) else size // self.migrant_count
            for index, receiver in enumerate(receivers):
                blocks[receiver].append(first_block + index % max_block_count)
            first_block += min(len(receivers), max_block_count)
        starts = np.array([block for received in blocks for block in received], np.int64) * self.migrant_count
        ends = np.cumsum([0, *map(len, blocks)]) * self.migrant_count
        return (starts[:, None] + np.arange(self.migrant_count)).ravel(), ends.tolist()

    def route_migrants(self, emigrants: Sequence[Population | None]) -> list[Population | None]:
        if not self.in_degree:
            return [None] * len(emigrants)
        rows, ends = self._routes
        delivered = Population.concatenate([group for group in emigrants if group]).select_rows(rows)
        return [delivered.select_rows(slice(a, b)) if a < b else None for a, b in zip(ends, ends[1:], strict=False)]  # noqa: RUF007

    def insert_immigrants(
        self, index: int, deme: DemeState, island_algorithm: IslandAlgorithm, immigrants: Population | None
    ) -> None:
        counters = deme.counters
        if self.shares_incumbents:
            immigrants = immigrants and immigrants.select_rows(rank_scores(immigrants.scores)[:1])
            if immigrants is None or immigrants.scores.tolist() >= _find_incumbent(deme).scores.tolist():
                return
            rows, counters[LAST_PROGRESS_GENERATION] = rank_scores(deme.scores)[-1:], counters[GENERATION]
        elif immigrants is not None and self.replace == CUSTOM:
            rows, accepted = self._functions["replace"].select_replaced_rows(deme, immigrants)
            immigrants = accepted if len(rows) else None
        elif immigrants is not None:
            size, count = len(deme.genomes), len(immigrants.genomes)
            rows = (
                rank_scores(deme.scores)[-count:] if self.replace == "worst" else _draw_random_rows(deme, size, count)
            )
        if immigrants is not None:
            island_algorithm.insert_immigrants(deme, rows, immigrants)
            counters[ACCEPTED_MIGRANT_COUNT] += len(rows)
        if self.epoch == "converged":
            counters[LAST_PROGRESS_GENERATION] = counters[GENERATION]
        if immigrants is not None or counters[CONVERGENCE_STATUS] < CONVERGED:
            counters[CONVERGENCE_STATUS] = ACTIVE

    def is_globally_converged(self, converged_genomes: Sequence[bytes]) -> bool:
        return all(
            converged_genomes[u] == converged_genomes[v]
            for u, receivers in enumerate(self._receivers)
            for v in receivers
        )

    def to_dict(self) -> dict[str, Any]:
        arguments = super().to_dict()
        if isinstance(self.deme_size, Sequence):
            arguments["deme_size"] = list(self.deme_size)
        if not isinstance(self.topology, str | None):
            arguments["topology"] = self._receivers
        return arguments

    @classmethod
    def from_dict(cls, arguments: dict[str, Any]) -> Self:
        if isinstance(arguments.get("topology"), list):
            import networkx as nx

            arguments = arguments | {"topology": nx.DiGraph(dict(enumerate(arguments["topology"])))}
        return cls(**arguments)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Islands) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash((self.demes, self.deme_size))

    def __repr__(self) -> str:
        text = super().__repr__().replace(f"epochs={NO_LIMIT}", "epochs=unlimited")
        return text if isinstance(self.topology, str) else text.replace(f"={self.topology!r}", "=<graph>", 1)


@contextlib.contextmanager
def _convert_topology_errors() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise UsageError(str(error)) from None


def _find_incumbent(deme: DemeState) -> Population:
    """Return the best genome that the deme has evaluated or holds."""
    known = Population.concatenate(
        [Population(deme.best_genome, deme.best_score), Population(deme.genomes, deme.scores)]
    )
    return known.select_rows(rank_scores(known.scores)[:1])


def _draw_random_rows(deme: DemeState, size: int, count: int) -> np.ndarray:
    """Return distinct rows from a separate generator, so that the deme's generator is unchanged.

    The rows are the same until the deme advances, so random immigrants overwrite the random emigrants.
    No genome is then lost or duplicated, and frequent migration adds no drift.
    """
    rows = np.arange(size)
    _shuffle_prefix(rows, count, deme.rng[0], np.empty(4, np.uint64))
    return rows[:count]


@compile_kernel
def _shuffle_prefix(rows: np.ndarray, count: int, seed: np.uint64, rng: np.ndarray) -> None:
    reseed_rng(rng, seed, len(rows))
    for index in range(count):
        other_index = index + draw_integer(rng, len(rows) - index)
        rows[index], rows[other_index] = rows[other_index], rows[index]
