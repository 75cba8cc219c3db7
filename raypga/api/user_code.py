"""Separate a call's custom algorithms and migration functions from its options, since a plan cannot store code."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from raypga.algorithms.base import CUSTOM, Algorithm
from raypga.algorithms.custom import CustomAlgorithm
from raypga.planning.planner import PlanningOptions


def extract_user_code(options: PlanningOptions) -> tuple[PlanningOptions, dict[str, Any]]:
    """Return `options` with a placeholder for each piece of user code, and the `ProblemInfo.user_code`."""
    user_code: dict[str, Any] = options.model.get_custom_functions() if options.model else {}
    if options.model and user_code:
        options = replace(options, model=replace(options.model, **dict.fromkeys(user_code, CUSTOM)))
    algorithms = tuple(
        _register_algorithm(item, user_code) if isinstance(item, CustomAlgorithm) else item
        for item in options.algorithms
    )
    return replace(options, algorithms=algorithms), user_code


def _register_algorithm(instance: CustomAlgorithm, user_code: dict[str, Any]) -> Algorithm:
    """Add `instance` to `user_code`, and return its placeholder."""
    from raypga.algorithms.python_algorithm import PythonAlgorithm
    from raypga.persistence.fingerprint import compute_fingerprint

    algorithm = PythonAlgorithm(instance.get_name(), compute_fingerprint(instance.get_parameters())[:12])
    # Distinct instances can have one fingerprint, for example if they differ only in a lambda.
    while user_code.setdefault(algorithm.key, instance) is not instance:
        algorithm = replace(algorithm, fingerprint=compute_fingerprint(algorithm.fingerprint)[:12])
    return algorithm
