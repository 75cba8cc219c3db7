"""The definition of an optimisation problem, independent of how and where it runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from raypga.constraints import convert_constraints
from raypga.errors import UsageError
from raypga.spaces import Space, convert_space
from raypga.validation import check_choice, check_integer, check_number


@dataclass(frozen=True)
class Blocks:
    """The building blocks of a binary problem, which let `quality` and `confidence` size the population.

    Parameters
    ----------
    k, m
        The number of bits in a block, and the number of blocks.
    d
        The fitness difference between the best and the second-best value of a block.
    variance
        The variance of one block's fitness over random strings. Estimated from samples if omitted.
    """

    k: int
    m: int
    d: float = 1.0
    variance: float | None = None

    def __post_init__(self) -> None:
        check_integer("k", self.k, max_value=30)
        check_integer("m", self.m)
        check_number("d", self.d, 0, inclusive=False)
        if self.variance is not None:
            check_number("variance", self.variance, 0, inclusive=False)


class Problem:
    """A fitness `f(x, *args)` with its space, its sense and its known properties.

    Parameters
    ----------
    sense
        "min" or "max", or a list with one for each objective.
    args, vectorized, objectives, constraints, improve, noisy
        As for `minimize`.
    algorithm
        The default algorithm, which may have a problem-specific crossover and mutation.
    target
        A value known to be optimal. A run that reaches it stops.
    blocks
        The `Blocks` that `quality` and `confidence` refer to.
    """

    # A kernel `(genomes, scores, sign, *args)` that writes (0, sign * value) for each encoded genome.
    encoded_kernel: Any = None
    # What backend="auto" means for this problem: "inline" if it keeps state that a copy would lose.
    backend = "auto"

    def __init__(
        self,
        f: Callable[..., Any],
        space: Any,
        sense: str | Sequence[str] = "min",
        *,
        args: Any = (),
        vectorized: bool = False,
        objectives: int = 1,
        constraints: Any = None,
        improve: Callable[..., Any] | None = None,
        noisy: bool | None = None,
        algorithm: Any = None,
        target: float | None = None,
        blocks: Blocks | None = None,
        name: str | None = None,
    ) -> None:
        if space is None and callable(f):
            raise UsageError("space is missing. Give one, such as raypga.Real(low, high, size).")
        if not callable(f):
            raise UsageError(f"f must be a function, not {type(f).__name__}. Pass a Problem to `solve`.")
        is_list = isinstance(sense, list | tuple) and len(sense) > 0
        items: Any = sense if is_list else [sense]
        senses = tuple({"minimize": "min", "maximize": "max"}.get(str(item), item) for item in items)
        for item in senses:
            check_choice("sense", item, ("min", "max"))
        self.f = f
        self.space: Space = convert_space(space)
        self.sense: str | tuple[str, ...] = senses if len(senses) > 1 else senses[0]
        self.args = args
        self.vectorized = vectorized
        self.objectives = len(senses) if objectives == 1 else objectives
        self.constraints = constraints
        self.improve = improve
        self.noisy = noisy
        self.algorithm = algorithm
        self.target = target
        self.blocks = blocks
        self.name = name or getattr(f, "__name__", type(f).__name__)
        self.validate_attributes()

    def validate_attributes(self) -> None:
        """Validate and normalise the attributes that the keywords of a call may override."""
        self.args = self.args if isinstance(self.args, tuple) else (self.args,)
        self.objectives = check_integer("objectives", self.objectives, max_value=100)
        if isinstance(self.sense, tuple) and len(self.sense) != self.objectives:
            raise UsageError(f"sense={list(self.sense)} has {len(self.sense)} items, but objectives={self.objectives}.")
        convert_constraints(self.constraints)
        if self.improve is not None and not callable(self.improve):
            raise UsageError(f"improve={self.improve!r} must be a function from x to x.")
        if self.vectorized not in (True, False):
            raise UsageError(f"vectorized={self.vectorized!r} must be True or False.")
        if self.noisy not in (True, False, None):
            raise UsageError(f"noisy={self.noisy!r} must be True, False or None.")
        if not isinstance(self.blocks, Blocks | None):
            raise UsageError(f"blocks={self.blocks!r} must be raypga.Blocks(k, m, d).")

    @property
    def signs(self) -> np.ndarray:
        """For each objective, the factor that converts its value to a minimised one, and back."""
        return get_signs(self.sense, self.objectives)

    @property
    def sign(self) -> float:
        """That of the first objective."""
        return 1.0 if (self.sense if isinstance(self.sense, str) else self.sense[0]) == "min" else -1.0

    def evaluate(self, x: Any) -> Any:
        """Return the fitness of `x`, which must be in the space."""
        genome = self.space.encode(x)[None]
        if self.vectorized:
            return self.f(self.space.decode_batch(genome), *self.args)[0]
        return self.f(self.space.decode(genome)[0], *self.args)

    def __repr__(self) -> str:
        goal = f"{self.sense}imise" if isinstance(self.sense, str) else f"optimise ({', '.join(self.sense)})"
        return f"<{goal} {self.name} over {self.space!r}>"


def get_signs(sense: str | Sequence[str], objective_count: int) -> np.ndarray:
    senses = [sense] * objective_count if isinstance(sense, str) else sense
    return np.array([1.0 if item == "min" else -1.0 for item in senses])
