"""Convert options to the library's keywords. An option that does not apply raises `UsageError`."""

from __future__ import annotations

import json
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import raypga
from raypga.algorithms.registry import BUILT_IN_NAMES
from raypga.cli.options import get_option_flag, get_option_names
from raypga.errors import UsageError
from raypga.validation import check_choice

ALGORITHMS = {name.lower(): name for name in BUILT_IN_NAMES}
MODELS = {
    "islands": "Islands",
    "master-slave": "MasterSlave",
    "panmictic": "Panmictic",
    "cellular": "Cellular",
}


def convert_options(problem: raypga.Problem, user_options: dict[str, Any]) -> dict[str, Any]:
    keywords = dict(user_options)
    algorithm_options, model_options = (
        {name: keywords.pop(name) for name in get_option_names(section) if name in keywords}
        for section in ("Algorithm", "Model")
    )
    if model_options:
        option_class = _select_model_class(model_options.pop("model", None), model_options)
        if "mutation_rate" in algorithm_options and "mutation_rate" in _get_parameter_names(option_class):
            rate = algorithm_options.pop("mutation_rate")
            model_options["mutation_rate"] = raypga.Cooling(*rate) if isinstance(rate, tuple) else rate
        keywords["model"] = option_class(**model_options)
    if isinstance(algorithm_options.get("mutation_rate"), tuple):
        raise UsageError("--mutation-rate accepts a cooling schedule only with --model cellular. Give one number.")
    if algorithm_options:
        keywords["algorithm"] = _create_algorithms(problem, algorithm_options.pop("algorithm", None), algorithm_options)
    if "plan" in keywords:
        keywords["plan"] = _load_plan(keywords["plan"])
    if "initial" in keywords:
        keywords["initial"] = _parse_json("--initial", keywords["initial"], Path(keywords["initial"]).read_bytes())
    return keywords


def _get_parameter_names(option_class: Any) -> set[str]:
    return {field.name for field in fields(option_class)}


def _get_class_by_name(option: str, name: str, class_names: dict[str, str]) -> Any:
    def normalize_name(text: str) -> str:
        return text.strip().lower().replace("-", "").replace("_", "")

    name = next((key for key in class_names if normalize_name(key) == normalize_name(name)), name)
    check_choice(option, name, class_names)
    return getattr(raypga, class_names[name])


def _reject_unused_options(options: dict[str, Any], classes: list[Any], section: str) -> None:
    accepted_names = set().union(*map(_get_parameter_names, classes))
    for name in options.keys() - accepted_names:
        accepted_flags = ", ".join(
            get_option_flag(option) for option in get_option_names(section) if option in accepted_names
        )
        class_names = " and ".join(option_class.__name__ for option_class in classes)
        raise UsageError(
            f"{get_option_flag(name)} does not apply to {class_names}, which takes "
            f"{accepted_flags or 'no options'}. Omit it, or choose another --{section.lower()}."
        )


def _find_accepting_class(options: dict[str, Any], class_names: dict[str, str]) -> Any:
    """Return the first class that accepts all `options`, or else the first that accepts the most."""
    classes = []
    for name in class_names.values():
        classes.append(getattr(raypga, name))
        if options.keys() <= _get_parameter_names(classes[-1]):
            break
    return max(classes, key=lambda option_class: len(options.keys() & _get_parameter_names(option_class)))


def _select_model_class(name: str | None, options: dict[str, Any]) -> Any:
    option_class = _find_accepting_class(options, MODELS) if name is None else _get_class_by_name("model", name, MODELS)
    _reject_unused_options(options, [option_class], "Model")
    return option_class


def _create_algorithms(problem: raypga.Problem, names: str | None, options: dict[str, Any]) -> list[Any]:
    """Create the algorithms. The problem's default algorithm keeps its operators, unless `options` override them."""
    problem_algorithms = problem.algorithm or []
    problem_algorithms = (
        list(problem_algorithms) if isinstance(problem_algorithms, list | tuple) else [problem_algorithms]
    )
    if names is not None:
        classes = [_get_class_by_name("algorithm", name, ALGORITHMS) for name in names.split(",")]
    elif problem_algorithms:
        classes = [type(algorithm) for algorithm in problem_algorithms]
    else:
        classes = [raypga.NSGA2 if problem.objectives > 1 else _find_accepting_class(options, ALGORITHMS)]
    _reject_unused_options(options, classes, "Algorithm")
    base_algorithms = (
        problem_algorithms
        if problem_algorithms and names is None
        else [
            next((algorithm for algorithm in problem_algorithms if type(algorithm) is option_class), None)
            or option_class()
            for option_class in classes
        ]
    )
    return [
        replace(base, **{name: options[name] for name in options.keys() & _get_parameter_names(base)})
        for base in base_algorithms
    ]


def _parse_json(option: str, path: str, content: bytes) -> Any:
    try:
        values = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{option} {path} is not JSON ({error}). Give a file that raypga wrote.") from None
    if values in (None, []):
        raise UsageError(f"{option} {path} is empty. Omit the option.")
    return values


def _load_plan(path: str) -> raypga.Plan:
    content = Path(path).read_bytes()
    if content.startswith(b"raypga "):
        return raypga.Result.load(path).plan
    values = _parse_json("--plan", path, content)
    try:
        return raypga.Plan.from_dict(values.get("plan", values) if isinstance(values, dict) else values)
    except UsageError as error:
        raise UsageError(f"--plan {path}: {error}") from None
