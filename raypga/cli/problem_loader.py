"""Resolve PROBLEM: an instance file, a built-in problem or an object in the user's Python file."""

from __future__ import annotations

import difflib
import importlib.util
import inspect
import os
import re
import string
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import raypga
from raypga import problems
from raypga.cli.error_handling import UserCodeError
from raypga.cli.options import get_option_flag
from raypga.errors import UsageError
from raypga.validation import format_suggestion

_PROBLEM_OPTIONS = ("kind", "size", "blocks", "order")
_NAMES_THAT_REQUIRE_DATA = ("KINDS", "load", "TSP", "QAP", "SAT", "MaxCut", "Knapsack")


def get_builtin_problems() -> dict[str, str]:
    return {name.lower(): name for name in problems.__all__ if name not in _NAMES_THAT_REQUIRE_DATA}


def parse_python_reference(text: str) -> tuple[str, str] | None:
    """Return the file and the name in FILE.py:NAME. The name may be empty."""
    match = re.fullmatch(r"(.+\.py)(?::([^/\\]*))?", text)
    return (match[1], match[2] or "") if match else None


def load_problem(text: str, user_options: dict[str, Any]) -> raypga.Problem:
    """Load the problem, and remove the options that describe it from `user_options`."""

    def pop_options(accepted_names: list[str], source_description: str) -> dict[str, Any]:
        for name in _PROBLEM_OPTIONS:
            if name in user_options and name not in accepted_names:
                hint = f" It takes {', '.join(map(get_option_flag, accepted_names))}." if accepted_names else ""
                raise UsageError(f"{get_option_flag(name)} does not apply to {source_description}.{hint} Omit it.")
        return {name: user_options.pop(name) for name in accepted_names if name in user_options}

    builtin_problems = get_builtin_problems()
    if source := parse_python_reference(text):
        pop_options([], "a Python file")
        return _load_python_problem(*source)
    family = text.lower().rstrip(string.digits)
    if family in builtin_problems and not os.path.isfile(text):
        problem_class, number = getattr(problems, builtin_problems[family]), text[len(family) :]
        arguments = list(inspect.signature(problem_class).parameters)
        if not number or "number" in arguments:  # As in zdt3.
            number_keyword = {"number": int(number)} if number else {}
            return problem_class(
                **number_keyword, **pop_options([name for name in arguments if name != "number"], text)
            )
    if not os.path.exists(text):
        raise UsageError(
            f"{text} is neither a file nor a built-in problem. {_format_path_suggestion(text, list(builtin_problems))}"
        )
    return problems.load(text, **pop_options(["kind"], "an instance file"))


def _format_path_suggestion(text: str, names: list[str]) -> str:
    directory, file = os.path.split(text)
    file_names = os.listdir(directory or ".") if os.path.isdir(directory or ".") else []
    for match in difflib.get_close_matches(file, file_names + ([] if directory else names), n=1):
        return f"Did you mean {os.path.join(directory, match)!r}?"
    return f"Give an instance file, FILE.py:NAME or one of {', '.join(get_builtin_problems())}."


def _load_python_problem(file: str, name: str) -> raypga.Problem:
    from raypga.interop import as_problem

    if not os.path.isfile(file):
        raise UsageError(f"{file} is not a file. {_format_path_suggestion(file, [])}")
    values = vars(_execute_file(Path(file).absolute()))
    problem_names = [key for key, value in values.items() if isinstance(value, raypga.Problem)]
    definition_hint = "Define one, as in problem = raypga.Problem(f, space)."
    if not name:
        if len(problem_names) != 1:
            hint = f"Name one, as in {file}:{problem_names[0]}." if problem_names else definition_hint
            raise UsageError(f"{file} holds {len(problem_names) or 'no'} Problems. {hint}")
        name = problem_names[0]
    if name not in values:
        hint = format_suggestion(name, problem_names) if problem_names else definition_hint
        raise UsageError(f"{file} does not define {name!r}. {hint}")
    problem = as_problem(values[name])
    if problem is None:
        hint = format_suggestion(name, problem_names) if problem_names else definition_hint
        raise UsageError(f"{file}:{name} is a {type(values[name]).__name__}, not a Problem. {hint}")
    return problem


def _execute_file(path: Path) -> ModuleType:
    """Run the file as a module that, like a script, can import sibling modules and is pickled by value."""
    import cloudpickle

    name = path.stem.replace(".", "_")
    while name in sys.modules or name in sys.stdlib_module_names:
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))
    # A worker that imported the file would run it again, and might build other data.
    cloudpickle.register_pickle_by_value(module)
    source, arguments, sys.argv = path.read_bytes(), sys.argv, [str(path)]
    try:
        # Bypass the loader's bytecode cache, which misses an edit made within a second.
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise UserCodeError(f"{path.name} failed while it was loaded.") from error
    finally:
        sys.argv = arguments
    return module
