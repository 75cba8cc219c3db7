"""raypga's search as a hyperparameter search of scikit-learn."""

from __future__ import annotations

import math
import numbers
import warnings
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
from joblib import effective_n_jobs
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection._search import BaseSearchCV
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval

from raypga.errors import UsageError
from raypga.interop.trial_search import TrialSearch
from raypga.spaces import Categorical, Real, Space

_MIN_QUANTILE = 1e-6  # Keeps a sample of an unbounded distribution finite.


class EvolutionarySearchCV(BaseSearchCV):
    """Like `RandomizedSearchCV`, but each candidate is proposed from the scores so far.

    Parameters
    ----------
    space
        A dict from parameter names to raypga's spaces, lists or SciPy's distributions; or a list of such dicts.
    n_iter
        The number of candidates. There are fewer if the space is smaller.
    scoring, refit
        With several scorers, `refit` names the one to optimise.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = BaseSearchCV._parameter_constraints | {
        "space": [dict, list],
        "n_iter": [Interval(numbers.Integral, 1, None, closed="left")],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        estimator: Any,
        space: Any,
        *,
        n_iter: int = 10,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        random_state: Any = None,
        error_score: Any = np.nan,
        return_train_score: bool = False,
    ) -> None:
        self.space, self.n_iter, self.random_state = space, n_iter, random_state
        options = {"scoring": scoring, "n_jobs": n_jobs, "refit": refit, "cv": cv, "verbose": verbose}
        super().__init__(
            estimator,
            **options,
            pre_dispatch=pre_dispatch,
            error_score=error_score,
            return_train_score=return_train_score,
        )

    def _run_search(self, evaluate_candidates: Callable[..., dict[str, Any]]) -> None:
        branches = [self.space] if isinstance(self.space, Mapping) else self.space
        batch_size = math.ceil(effective_n_jobs(self.n_jobs) / self.n_splits_)
        seed = int(check_random_state(self.random_state).randint(2**31))
        search = TrialSearch(_create_space(branches), "max", seed, batch_size)
        splitter, results, error = _FixedSplits(self._checked_cv_orig), None, None
        failed_candidates: list[dict[str, Any]] = []
        for start in range(0, self.n_iter, batch_size):
            points = {key: search.propose_point(key) for key in range(start, min(start + batch_size, self.n_iter))}
            candidates = {key: _get_parameters(branches, x) for key, x in points.items() if x is not None}
            if not candidates:
                break
            try:
                results = evaluate_candidates([*failed_candidates, *candidates.values()], cv=splitter)
                scores, failed_candidates = self._get_scores(results)[-len(candidates) :], []
            except ValueError as raised:
                # scikit-learn rejects a batch in which every fit fails, so those candidates join the next batch.
                if "fits failed" not in str(raised) or self.error_score == "raise":
                    raise
                scores, error = np.full(len(candidates), np.nan), raised
                failed_candidates += candidates.values()
            for key, score in zip(candidates, scores.tolist(), strict=True):
                search.record_proposed(key, score)
        if results is None and error is not None:
            raise error
        if failed_candidates:
            warnings.warn(
                f"cv_results_ omits the failed candidates {failed_candidates}.", FitFailedWarning, stacklevel=2
            )

    def _get_scores(self, results: dict[str, Any]) -> np.ndarray:
        key = "mean_test_score" if "mean_test_score" in results else f"mean_test_{self.refit}"
        if key not in results:
            raise UsageError(f"With several scorers, refit={self.refit!r} must name the one to optimise.")
        return np.asarray(results[key])


class _FixedSplits:
    """Gives every batch the same splits, also if the splitter shuffles without a fixed seed."""

    def __init__(self, splitter: Any) -> None:
        self._splitter = splitter
        self._splits: list[Any] | None = None

    def split(self, *arguments: Any, **keywords: Any) -> list[Any]:
        self._splits = self._splits or list(self._splitter.split(*arguments, **keywords))
        return self._splits


def _create_space(branches: list[Mapping[str, Any]]) -> Any:
    """A list becomes its indices, so that the candidates hold the user's own objects."""

    def convert_variable(name: str, value: Any) -> Space:
        if isinstance(value, Space):
            return value
        if hasattr(value, "ppf"):
            return Real(_MIN_QUANTILE, 1 - _MIN_QUANTILE)
        if isinstance(value, list | tuple | range | np.ndarray) and len(value):
            return Categorical(range(len(value)))
        raise UsageError(
            f"space[{name!r}]={value!r} must be a space, a non-empty list or one of SciPy's distributions."
        )

    spaces = [
        {
            "branch": Categorical([index]),
            "values": {name: convert_variable(name, item) for name, item in branch.items()},
        }
        for index, branch in enumerate(branches)
    ]
    return spaces[0] if len(spaces) == 1 else Categorical(spaces)


def _get_parameters(branches: list[Mapping[str, Any]], x: dict[str, Any]) -> dict[str, Any]:
    def convert_value(variable: Any, value: Any) -> Any:
        if isinstance(variable, Space):
            return value
        if hasattr(variable, "ppf"):
            return int(variable.ppf(value)) if hasattr(variable, "pmf") else float(variable.ppf(value))
        return variable[value]

    return {name: convert_value(branches[x["branch"]][name], value) for name, value in x["values"].items()}
