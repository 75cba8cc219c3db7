"""The arguments that must be the same for a checkpoint to belong to a call."""

from __future__ import annotations

import math
from dataclasses import fields
from typing import Any

import numpy as np

from raypga.algorithms.base import CUSTOM
from raypga.evaluation.spec import EvaluationSpec
from raypga.persistence import schemas
from raypga.persistence.fingerprint import compute_fingerprint
from raypga.planning.planner import PlanningOptions
from raypga.spaces import Space

_DEFAULTS: dict[str, Any] = {
    "sense": "min",
    "objectives": 1,
    "algorithm": [],
    "model": None,
    "operators": [],
    "quality": None,
    "confidence": None,
    "sizing": "search",
    "initial": None,
    "args": [],
}


class RunIdentity:
    """`record_evaluations` follows `schemas.IDENTITY`. `seed` is None if the call gives none, which matches any."""

    def __init__(
        self, evaluation_spec: EvaluationSpec, planning_options: PlanningOptions, seed: int | None, initial: np.ndarray
    ) -> None:
        problem = evaluation_spec.problem
        arguments = {
            "sense": problem.sense,
            "objectives": problem.objectives,
            "algorithm": [_describe_component(algorithm) for algorithm in planning_options.algorithms],
            "model": planning_options.model and _describe_component(planning_options.model),
            "operators": sorted(evaluation_spec.operators),
            "quality": planning_options.quality,
            "confidence": planning_options.quality and planning_options.confidence,
            "sizing": planning_options.sizing,
            "initial": compute_fingerprint(initial) if len(initial) else None,
            "args": [compute_fingerprint(argument) for argument in problem.args],
        }
        self.record: dict[str, Any] = {
            "space": problem.space.get_signature(),
            "variables": _describe_variables(problem.space),
            **{key: value for key, value in arguments.items() if value != _DEFAULTS[key]},
        }
        self.seed, self._args, self._algorithms = seed, problem.args, planning_options.algorithms
        self.args_difference: str | None = None  # Set by `merge_stored`.

    def find_difference(self, stored: dict[str, Any]) -> str | None:
        """Describe the first difference from a stored record, other than in `args`."""
        if stored["space"] != self.record["space"]:
            difference = _find_variable_difference(stored.get("variables", []), self.record["variables"])
            return difference or f"its space is {stored['space']}, not {self.record['space']}"
        if "resolved_algorithm" in stored:
            is_match = self._matches_resolved_algorithms(stored["resolved_algorithm"])
            stored = stored | {"algorithm": self.record["algorithm"] if is_match else stored["resolved_algorithm"]}
        for key, default in _DEFAULTS.items():
            old, new = stored.get(key, default), self.record.get(key, default)
            if old == new or key == "args" or key in stored.get("unrecorded_keys", ()):
                continue
            if key != "initial":
                return f"its {key} is {_format_argument(key, old)}, not {_format_argument(key, new)}"
            if new is not None:  # A resume may omit `initial`.
                return "its initial genomes differ from this call's `initial`"
        return None

    def merge_stored(self, stored: dict[str, Any]) -> None:
        """Compare `args`, and keep what only the stored record knows: `initial`, and which `args` the run mutates."""
        if "initial" in stored:
            self.record["initial"] = stored["initial"]
        if "args" in stored.get("unrecorded_keys", ()):
            return
        old_args, new_args = stored.get("args", []), self.record.get("args", [])
        if len(old_args) != len(new_args):
            self.args_difference = f"its args has length {len(old_args)}, not {len(new_args)}"
            return
        for index, fingerprint in enumerate(old_args):
            if fingerprint is None:
                new_args[index] = None
            elif fingerprint != new_args[index]:
                self.args_difference = self.args_difference or f"its args[{index}] had another value"

    def ignore_mutated_args(self) -> None:
        """An argument that changes during the run, such as a log or a buffer, does not identify the problem."""
        for index, fingerprint in enumerate(self.record.get("args", [])):
            if fingerprint is not None and fingerprint != compute_fingerprint(self._args[index]):
                self.record["args"][index] = None

    def _matches_resolved_algorithms(self, resolved: list[dict[str, Any]]) -> bool:
        """Format 1 has floats at four significant digits. An argument of None matches any resolved value."""

        def is_match(value: Any, stored_value: Any) -> bool:
            if isinstance(value, float) and isinstance(stored_value, int | float):
                return math.isclose(value, stored_value, rel_tol=1e-3)
            return value is None or (CUSTOM if callable(value) else value) == stored_value

        return len(resolved) == len(self._algorithms) and all(
            is_match(value, record.get(key))
            for algorithm, record in zip(self._algorithms, resolved, strict=True)
            for key, value in schemas.ALGORITHM.encode(algorithm).items()
        )


def _describe_component(component: Any) -> dict[str, Any]:
    """Return an algorithm's or a model's class name and the arguments that differ from their defaults."""
    defaults = {field.name: field.default for field in fields(component)}
    record = schemas.ALGORITHM.encode(component)
    return {key: CUSTOM if callable(value) else value for key, value in record.items() if value != defaults.get(key)}


def _format_argument(key: str, value: Any) -> str:
    if key not in ("algorithm", "model"):
        return repr(value)
    calls = [
        f"{record.get('kind')}({', '.join(f'{name}={item!r}' for name, item in record.items() if name != 'kind')})"
        for record in ([value] if isinstance(value, dict) else value or [])
    ]
    return ", ".join(calls) or "the default"


def _describe_variables(space: Space, name: str = "x") -> list[dict[str, Any]]:
    """Return a record for each entry of a dict space, or one for any other. A uniform bound has length 1."""
    if entries := getattr(space, "spaces", None):
        return [record for key, entry in entries.items() for record in _describe_variables(entry, f"{name}[{key!r}]")]
    record: dict[str, Any] = {"name": name, "signature": space.get_signature(), "size": space.gene_count}
    for key in ("low", "high"):
        bound = getattr(space, key, None)
        record[key] = bound[:1] if bound is not None and (bound == bound[0]).all() else bound
    return [record]


def _find_variable_difference(old_variables: list[dict[str, Any]], new_variables: list[dict[str, Any]]) -> str | None:
    if not old_variables:
        return None
    old_names, new_names = ([variable["name"] for variable in side] for side in (old_variables, new_variables))
    if old_names != new_names:
        return f"its space has the variables {', '.join(old_names)}, not {', '.join(new_names)}"
    for old, new in zip(old_variables, new_variables, strict=True):
        if old["signature"] == new["signature"]:
            continue
        bounds = [old["low"], old["high"], new["low"], new["high"]]
        if old["size"] == new["size"] and all(bound is not None and bound.size in (1, new["size"]) for bound in bounds):
            old_low, old_high, new_low, new_high = np.broadcast_arrays(*bounds)
            for index in np.flatnonzero((old_low != new_low) | (old_high != new_high))[:1]:
                name = f"{new['name']}[{index}]" if new["size"] > 1 else new["name"]
                return (
                    f"its space has {name} within ({old_low[index]}, {old_high[index]}), "
                    f"not ({new_low[index]}, {new_high[index]})"
                )
        return f"its space has {old['name']} in {old['signature']}, not {new['signature']}"
    return None
