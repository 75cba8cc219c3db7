"""The base class of user-defined algorithms."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    import numpy as np

    from raypga.spaces import Space

_PROVIDED_ATTRIBUTES = ("space", "bounds", "objectives", "population_size", "rng")


class CustomAlgorithm:
    """The base class of an algorithm in plain Python. Pass an instance as `algorithm=`, wherever `GA()` is valid.

    Define `ask` and `tell`; every other method is optional. `__init__` may take any arguments and need not call the
    base class. raypga never changes the instance: each deme of each round runs a deep copy, on which it calls

    1. `initialize(xs, values)` once, with an evaluated first population;
    2. `ask()` and `tell(xs, values)` in turn, with `insert_immigrants(xs, values)` after a migration;
    3. `get_state()` after each of those calls except `ask`.

    To restore a deme, it calls `set_state(state)` on a new copy instead of `initialize`, and repeats an `ask` whose
    candidates were not yet told. The answer is unchanged if all random numbers come from `self.rng`.

    `xs` holds points as the fitness receives them: a matrix with one point in each row, or a list for a dict space or
    a scalar space. `values` is a float array with one entry for each point, or one row for several objectives. Lower
    is always better: values are negated under `maximize`, and a failed evaluation is infinity. Both are new arrays.

    If a method that takes `values` also has a parameter `violations`, it receives each point's total constraint
    violation, which is 0 if the point is feasible. Otherwise an infeasible point's values are replaced by a penalty
    above 1e100 that increases with the violation, so comparing values prefers feasible points.

    raypga tracks the best point itself. It selects emigrants from the best points that the deme has evaluated or
    received, which are also its `result.populations`. An exception or an invalid return value stops the run with an
    `EvaluationError` that names the method; its `result` and the checkpoint keep all the evaluations.

    Attributes
    ----------
    space
        The search space.
    bounds
        The arrays `(low, high)` of a `Real` or `Integer` space, and None for any other space.
    objectives
        The number of objectives.
    population_size
        The length of the first population, the maximum count that `ask` may return, and the number of told
        candidates that counts as a generation. It is the deme's size, which starts near 32 and doubles with each
        round, unless the class or `__init__` sets it.
    rng
        A `numpy.random.Generator`, seeded from the run's seed and the deme. raypga saves and restores it.

    raypga sets these attributes on each copy before the first call, so they are not available in `__init__`.

    Examples
    --------
    >>> import numpy as np
    >>> import raypga
    >>> class HillClimber(raypga.CustomAlgorithm):
    ...     def __init__(self, step):
    ...         self.step = step
    ...
    ...     def initialize(self, xs, values):
    ...         self.x, self.value = xs[values.argmin()], values.min()
    ...
    ...     def ask(self):
    ...         steps = self.rng.normal(0, self.step, (self.population_size, len(self.x)))
    ...         return np.clip(self.x + steps, *self.bounds)
    ...
    ...     def tell(self, xs, values):
    ...         if values.min() < self.value:
    ...             self.x, self.value = xs[values.argmin()], values.min()
    ...         else:
    ...             self.step /= 2
    >>> space = raypga.Real(-5, 5, size=3)
    >>> raypga.minimize(lambda x: x @ x, space, algorithm=HillClimber(1.0), seed=1, max_evaluations=2000).fun < 1e-6
    True
    """

    accepts_other_candidates: ClassVar[bool] = False  # `tell` receives only the candidates of the last `ask`.
    min_population_size: int = 2  # The planner creates no smaller deme.

    space: Space
    bounds: Any
    objectives: int
    population_size: int
    rng: np.random.Generator

    def ask(self) -> Any:
        """Return a sequence of 1 to `population_size` points of the space, to be evaluated in parallel."""
        raise NotImplementedError

    def tell(self, xs: Any, values: np.ndarray) -> None:
        """Receive all the points of the last `ask` in order, after any user-defined operators such as `improve`."""
        raise NotImplementedError

    def initialize(self, xs: Any, values: np.ndarray) -> None:
        """Receive `population_size` evaluated points: random ones, and any from `initial`. Default: ignore them."""

    def insert_immigrants(self, xs: Any, values: np.ndarray) -> None:
        """Receive evaluated points from other islands, between a `tell` and the next `ask`. Default: ignore them."""

    def has_converged(self) -> bool:
        """Return True after a `tell` to end this deme's search until immigrants arrive. Default: False.

        raypga also ends a round when the best value stops improving.
        """
        return False

    def get_state(self) -> Any:
        """Return everything that changes during the search. Default: a dict of all the instance's own attributes.

        The state may nest dicts, lists, tuples, NumPy arrays, numbers, strings, bytes and None. It is copied at once.
        """
        return {name: value for name, value in vars(self).items() if name not in _PROVIDED_ATTRIBUTES}

    def set_state(self, state: Any) -> None:
        """Restore a result of `get_state`. Default: set each item of the dict `state` as an attribute."""
        vars(self).update(state)

    def check_problem(self) -> None:
        """Raise `raypga.UsageError` to reject `space` or `objectives`. Called before any evaluation, on a copy.

        It may also increase `min_population_size`.
        """

    def get_name(self) -> str:
        """Return the name that plans and error messages show. Default: the class name."""
        return type(self).__name__

    def get_parameters(self) -> Any:
        """Return the data that identifies this instance in a plan or a checkpoint. Default: its attributes."""
        return vars(self)
