"""raypga's search as a sampler of Optuna."""

from __future__ import annotations

import copy
import math
import threading
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.study import Study, StudyDirection
from optuna.trial import FrozenTrial, TrialState

from raypga.errors import UsageError
from raypga.interop.trial_search import TrialSearch
from raypga.spaces import Categorical, Integer, Real, Space

_FINISHED_STATES = (TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL)


class OptunaSampler(BaseSampler):
    """Pass it as `optuna.create_study(sampler=OptunaSampler(seed=1))`.

    It searches every parameter that a finished trial has used, over the hull of its ranges so far. A pruned trial
    ranks behind the complete ones, by the step that it reached, and a failed one ranks last.
    """

    def __init__(self, seed: int | None = None) -> None:
        self._generator = np.random.default_rng(seed)
        self._random_sampler = RandomSampler(int(self._generator.integers(2**32)))
        self._lock = threading.RLock()
        self._reset_search(None)

    def _reset_search(self, study_name: str | None) -> None:
        self._study_name = study_name
        self._distributions: dict[str, BaseDistribution] = {}
        self._scanned_numbers: set[int] = set()
        self._recorded_numbers: set[int] = set()
        self._search: TrialSearch | None = None

    def __getstate__(self) -> dict[str, Any]:
        """The search is rebuilt from the study's trials."""
        return {"_generator": self._generator, "_random_sampler": self._random_sampler}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._generator, self._random_sampler = state["_generator"], state["_random_sampler"]
        self._lock = threading.RLock()
        self._reset_search(None)

    def reseed_rng(self) -> None:
        self._random_sampler.reseed_rng()

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        with self._lock:
            if study.study_name != self._study_name:
                self._reset_search(study.study_name)
            for other in study.get_trials(deepcopy=False, states=_FINISHED_STATES):
                if other.number not in self._scanned_numbers:
                    self._scanned_numbers.add(other.number)
                    self._extend_space(other)
            return dict(self._distributions)

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        with self._lock:
            if not search_space:
                return {}
            search = self._search = self._search or self._create_search(study)
            for other in study.get_trials(deepcopy=False, states=_FINISHED_STATES):
                if other.number in self._scanned_numbers and other.number not in self._recorded_numbers:
                    self._record_trial(search, study, other)
            x = search.propose_point(trial.number) or {}
            return {name: item.to_external_repr(x[name]) for name, item in search_space.items() if name in x}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return self._random_sampler.sample_independent(study, trial, param_name, param_distribution)

    def _extend_space(self, trial: FrozenTrial) -> None:
        for name, distribution in trial.distributions.items():
            known = self._distributions.get(name)
            if not distribution.single() and (hull := _compute_hull(known, distribution)) != known:
                self._distributions[name], self._search = hull, None

    def _create_search(self, study: Study) -> TrialSearch:
        self._recorded_numbers = set()
        space = {name: _convert_distribution(name, item) for name, item in self._distributions.items()}
        senses = ["min" if direction == StudyDirection.MINIMIZE else "max" for direction in study.directions]
        return TrialSearch(space, senses, int(self._generator.integers(2**32)))

    def _record_trial(self, search: TrialSearch, study: Study, trial: FrozenTrial) -> None:
        """A parameter that the trial did not use keeps its proposed value, or else gets a random one."""
        self._recorded_numbers.add(trial.number)
        proposed, x = search.get_proposed_point(trial.number), {}
        for name, distribution in self._distributions.items():
            if name in trial.params:
                x[name] = distribution.to_internal_repr(trial.params[name])
            elif proposed:
                x[name] = proposed[name]
            else:
                x[name] = distribution.to_internal_repr(self.sample_independent(study, trial, name, distribution))
        if x == proposed:
            search.record_proposed(trial.number, _get_value(trial))
        else:
            search.record_other(x, _get_value(trial))


def _get_value(trial: FrozenTrial) -> Any:
    if trial.state == TrialState.COMPLETE:
        return trial.values
    if trial.state == TrialState.FAIL or trial.last_step is None:
        return math.nan
    return {"fun": trial.intermediate_values[trial.last_step], "constraints": 1 / (1 + trial.last_step)}


def _compute_hull(known: BaseDistribution | None, distribution: BaseDistribution) -> BaseDistribution:
    if known is None or not isinstance(known, FloatDistribution | IntDistribution):
        return known or distribution
    if not isinstance(distribution, type(known)) or (distribution.log, distribution.step) != (known.log, known.step):
        return known  # Optuna samples the values that it does not contain independently.
    hull = copy.copy(known)
    hull.low, hull.high = min(known.low, distribution.low), max(known.high, distribution.high)
    return hull


def _convert_distribution(name: str, distribution: BaseDistribution) -> Space:
    """Return the space of Optuna's internal representation, which for a choice is its index."""
    if isinstance(distribution, CategoricalDistribution):
        return Categorical(range(len(distribution.choices)))
    if isinstance(distribution, IntDistribution):
        return Integer(distribution.low, distribution.high, log=distribution.log, step=distribution.step)
    if isinstance(distribution, FloatDistribution):
        return Real(distribution.low, distribution.high, log=distribution.log, step=distribution.step)
    raise UsageError(f"OptunaSampler does not support the distribution {distribution!r} of {name!r}.")
