"""The command's output: log messages, the plan or result as text or JSON, and files."""

from __future__ import annotations

import json
import logging
import math
import os
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self, TextIO

import raypga
from raypga import files
from raypga.cli.problem_loader import parse_python_reference
from raypga.errors import UsageError

log = logging.getLogger("raypga")


class Console(logging.Handler):
    """Prints the library's log while a command runs, and then its result or plan."""

    def __init__(self, is_json: bool, quiet: bool) -> None:
        super().__init__(logging.WARNING if quiet else logging.INFO)
        self._json_stream = _reserve_stdout() if is_json else None

    def __enter__(self) -> Self:
        self._previous_log_state = log.level, log.propagate
        log.addHandler(self)
        log.setLevel(self.level)
        log.propagate = False  # The user's file may configure the root logger.
        return self

    def __exit__(self, *_: object) -> None:
        log.removeHandler(self)
        log.setLevel(self._previous_log_state[0])
        log.propagate = self._previous_log_state[1]

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        is_plan = isinstance(record.args, tuple) and any(isinstance(a, raypga.Plan) for a in record.args)
        stream = sys.stdout if is_plan else sys.stderr
        tqdm.write(record.getMessage() + "\n" * is_plan, stream)
        stream.flush()

    def print_output(self, result_or_plan: raypga.Result | raypga.Plan) -> None:
        if self._json_stream:
            print(format_json(result_or_plan.to_dict()), file=self._json_stream, flush=True)
        else:
            print(result_or_plan, flush=True)


def _reserve_stdout() -> TextIO:
    """Return the only stream to standard output. Other output, also of C code and subprocesses, goes to stderr."""
    sys.stdout.flush()
    stream = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return stream


def format_json(value: Any) -> str:
    """Return strict JSON: NaN and the infinities become null, and any other object its repr."""
    return json.dumps(_convert_to_json(value), allow_nan=False)


def _convert_to_json(value: Any) -> Any:
    import numpy as np

    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind in "biu" or (value.dtype.kind == "f" and np.isfinite(value).all()):
            return value.tolist()
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_json(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else repr(value)


def check_paths(input_paths: dict[str, str | None], output_paths: dict[str, str | None]) -> None:
    """Reject an output path that is unwritable, or that is the same file as an input or another output."""
    options_by_file: dict[Any, str] = {}
    for option, path in input_paths.items():
        if path is not None:
            path = (parse_python_reference(path) or [path])[0] if option == "PROBLEM" else path
            if os.path.isfile(files.get_local_path(path) or ""):
                options_by_file.setdefault(_get_file_id(path), option)
    for option, path in output_paths.items():
        if path is None:
            continue
        other_option = options_by_file.setdefault(_get_file_id(path), option)
        if other_option != option:
            raise UsageError(f"{option} {files.format_path(path)} would overwrite {other_option}. Give another path.")
        if option != "--checkpoint":  # The library checks that one.
            _check_writable(option, path)
        elif journal_option := options_by_file.get(_get_file_id(f"{path}.journal")):
            raise UsageError(f"The journal of --checkpoint would overwrite {journal_option}. Give another path.")


def _get_file_id(path: str) -> Any:
    """Return a value that is equal for all names of one file, including its links."""
    local_path = files.get_local_path(path)
    if local_path is None or not os.path.exists(local_path):
        return local_path or path
    status = local_path.stat()
    return status.st_dev, status.st_ino


def _check_writable(option: str, path: str) -> None:
    is_atomic = option in ("--save", "--evaluations")
    file = files.get_local_path(path) if is_atomic else path
    try:
        if is_atomic:
            files.check_writable(path)
        if file is None:
            return
        if not os.path.exists(file):
            open(file, "xb").close()
            os.remove(file)
        elif os.path.isfile(file) or os.path.isdir(file):  # Opening a pipe twice would end its reader.
            open(file, "ab").close()
    except (OSError, ValueError) as error:
        reason = str(getattr(error, "strerror", None) or error).removesuffix(".")
        raise UsageError(f"{option} {files.format_path(path)}: {reason}. Give a path that can be written.") from None


def create_output_directory(path: str) -> Path:
    try:
        os.makedirs(path, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise UsageError(f"--out {path}: {error.strerror}. Give a directory that can be written.") from None
    return Path(path)


def save_result(result: raypga.Result, path: str) -> None:
    try:
        result.save(path)
    except OSError as error:
        raise UsageError(
            f"--save {files.format_path(path)}: {error.strerror or error}. The result was not saved."
        ) from None


def write_evaluations(result: raypga.Result, path: str) -> None:
    from raypga.reporting.evaluations import format_csv

    try:
        files.write_atomically(path, [format_csv(result.evaluations or {}).encode(errors="backslashreplace")])
    except OSError as error:
        raise UsageError(f"--evaluations {files.format_path(path)}: {error.strerror or error}.") from None


def write_solution(problem: raypga.Problem, x: Any, path: str) -> None:
    from raypga.problems.text import write_lines

    if hasattr(problem, "write"):
        problem.write(x, path)
    else:
        write_lines(path, [format_json(x)])
