"""raypga's search as a searcher of Ray Tune."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ray.tune.result import DEFAULT_METRIC
from ray.tune.search import Searcher, sample

from raypga import files
from raypga.errors import UsageError
from raypga.interop.trial_search import TrialSearch
from raypga.persistence.container import deserialize_tree, serialize_tree
from raypga.spaces import Categorical, Integer, Real, Space, convert_space

_FILE_TYPE, _FORMAT_VERSION = "searcher", 1


class TuneSearcher(Searcher):
    """Pass it as `tune.TuneConfig(search_alg=TuneSearcher())`.

    Parameters
    ----------
    space
        A dict of raypga's spaces or Tune's domains. By default, Tune's `param_space`.
    metric, mode
        A name and "min" or "max", or a list of each for several objectives. By default, those of `TuneConfig`.
    points_to_evaluate
        Configurations to try first.
    """

    def __init__(
        self,
        space: Mapping[str, Any] | None = None,
        metric: str | list[str] | None = None,
        mode: str | list[str] | None = None,
        *,
        seed: int | None = None,
        points_to_evaluate: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        super().__init__(metric=metric, mode=mode)
        self._space = None if space is None else convert_space(_convert_config("space", space) or {})
        self._seed = int(np.random.default_rng(seed).integers(2**32))
        self._initial_points = list(points_to_evaluate)
        # Genomes, since a choice may be any object.
        self._running_genomes: dict[str, np.ndarray] = {}
        self._finished_trials: list[tuple[np.ndarray, list[float]]] = []
        self._suggested_count = 0
        self._stored_signature: str | None = None
        self._search: TrialSearch | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher. The search is rebuilt from the finished trials."""
        return vars(self) | {"_search": None}

    def set_search_properties(self, metric: str | None, mode: str | None, config: dict[str, Any], **_: Any) -> bool:
        self._metric, self._mode = self.metric or metric, self.mode or mode
        variables = _convert_config("param_space", config or {})
        if variables and self._space is not None:
            return False
        self._space = convert_space(variables) if variables else self._space
        return True

    def suggest(self, trial_id: str) -> Any:
        search, space = self._get_search()
        if self._suggested_count < len(self._initial_points):
            x = self._initial_points[self._suggested_count]
        elif (x := search.propose_point(trial_id)) is None:
            return Searcher.FINISHED
        self._running_genomes[trial_id] = space.encode(x)
        self._suggested_count += 1
        return x

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """A failed trial, or one without the metric, ranks last."""
        if (genome := self._running_genomes.pop(trial_id, None)) is None:
            return
        search, space = self._get_search()
        names = self.metric if isinstance(self.metric, list) else [self.metric or DEFAULT_METRIC]
        values = [float((result or {}).get(name, math.nan)) if not error else math.nan for name in names]
        self._finished_trials.append((genome, values))
        if search.get_proposed_point(trial_id) is None:
            search.record_other(space.decode(genome[None])[0], values)
        else:
            search.record_proposed(trial_id, values)

    def save(self, checkpoint_path: str) -> None:
        tree = {
            "space": self._space and self._space.get_signature(),
            "running_genomes": self._running_genomes,
            "finished_trials": self._finished_trials,
            "suggested_count": self._suggested_count,
        }
        files.write_atomically(checkpoint_path, serialize_tree(tree, _FILE_TYPE, _FORMAT_VERSION))

    def restore(self, checkpoint_path: str) -> None:
        _, tree = deserialize_tree(files.read_bytes(checkpoint_path), _FILE_TYPE, _FORMAT_VERSION, checkpoint_path)
        self._stored_signature, self._search = tree["space"], None
        self._running_genomes, self._finished_trials = tree["running_genomes"], tree["finished_trials"]
        self._suggested_count = tree["suggested_count"]

    def _get_search(self) -> tuple[TrialSearch, Space]:
        if (space := self._space) is None or not self.mode:
            raise UsageError("TuneSearcher needs a space and a mode. Pass them to it, or to Tuner and TuneConfig.")
        if self._search is None:
            if self._stored_signature not in (None, space.get_signature()):
                raise UsageError(f"The restored searcher has the space {self._stored_signature}, not {space!r}.")
            # A restored search gets another seed, so that it does not propose the running trials again.
            self._search = TrialSearch(space, self.mode, self._seed + self._suggested_count)
            for genome, values in self._finished_trials:
                self._search.record_other(space.decode(genome[None])[0], values)
        return self._search, space


def _convert_config(path: str, config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the variables alone. Tune adds the constants to each suggestion itself."""
    variables: dict[str, Any] = {}
    for name, value in config.items():
        item_path = f"{path}[{name!r}]"
        if isinstance(value, Mapping) and "grid_search" in value:
            raise UsageError(f"TuneSearcher does not support grid_search in {item_path}. Use tune.choice.")
        if isinstance(value, Mapping):
            value = _convert_config(item_path, value) or None
        elif isinstance(value, sample.Domain):
            value = _convert_domain(item_path, value)
        elif isinstance(value, list | tuple) and any(isinstance(item, sample.Domain) for item in value):
            raise UsageError(f"TuneSearcher does not support a list of domains in {item_path}. Use a dict.")
        elif not isinstance(value, Space):
            value = None
        variables |= {} if value is None else {name: value}
    return variables


def _convert_domain(path: str, domain: Any) -> Space:
    sampler = domain.get_sampler()
    step, sampler = (sampler.q, sampler.sampler) if isinstance(sampler, sample.Quantized) else (None, sampler)
    is_log = isinstance(sampler, sample.LogUniform)
    if isinstance(domain, sample.Categorical) and not any(map(_has_domain, domain.categories)):
        return Categorical(domain.categories)
    if isinstance(sampler, sample.Uniform | sample.LogUniform) and not (is_log and step not in (None, 1)):
        if isinstance(domain, sample.Float):
            return Real(domain.lower, domain.upper, log=is_log, step=step)
        if isinstance(domain, sample.Integer):
            if step in (None, 1):  # Tune's upper bound is exclusive, unless it quantizes.
                return Integer(domain.lower, domain.upper - 1, log=is_log)
            return Integer(-(-domain.lower // step) * step, domain.upper // step * step, step=step)
    raise UsageError(f"TuneSearcher does not support {path}, a {type(domain).__name__} with the sampler {sampler}.")


def _has_domain(choice: Any) -> bool:
    return isinstance(choice, sample.Domain) or (isinstance(choice, Mapping) and any(map(_has_domain, choice.values())))
