"""Tokenization of instance files, with errors that name the path and the line."""

from __future__ import annotations

import io
import lzma
import os
import re
import zlib
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from raypga.errors import UsageError
from raypga.problems.arrays import MAX_MAGNITUDE, format_number

FilePath = str | os.PathLike[str]

MAX_FILE_BYTES = 200_000_000


def quote_excerpt(text: str) -> str:
    """Return the repr of `text`, truncated for a one-line message."""
    return repr(text if len(text) <= 40 else text[:40] + "...")


class InstanceFile:
    """The lines of an instance file. Line indices start at 0; error messages number lines from 1."""

    def __init__(self, path: FilePath) -> None:
        self.path = Path(path)
        uncompressed_path = Path(re.sub(r"\.(gz|bz2|xz|lzma)$", "", self.path.name))
        self.stem, self.suffix = uncompressed_path.stem, uncompressed_path.suffix.lower()
        try:
            self.path.stat()  # For a missing path, DataSource would try other suffixes.
            stream = np.lib.npyio.DataSource().open(str(self.path.absolute()), "rb")  # Decompresses by suffix.
            with io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace") as file:
                content = file.read(MAX_FILE_BYTES + 1)
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            message = getattr(error, "strerror", None) or f"decompression failed: {error}"
            raise self.create_error(None, f"{message}. Give the path of an instance file.") from None
        if len(content) > MAX_FILE_BYTES:
            raise self.create_error(None, f"the file is larger than the limit of {MAX_FILE_BYTES:,} bytes.")
        if "\0" in content:
            raise self.create_error(None, "this is not plain text. Decompress it, or save it as UTF-8 text.")
        self.raw_lines = content.split("\n")
        self.lines = [line.strip() for line in self.raw_lines]
        if not any(self.lines):
            raise self.create_error(None, "the file is empty.")

    def create_error(self, line_index: int | None, message: str) -> UsageError:
        return UsageError(
            f"{self.path}: {message}" if line_index is None else f"{self.path}, line {line_index + 1}: {message}"
        )

    def iterate_line_indices(self, comment_prefixes: str = "#") -> Iterator[int]:
        """Iterate over the indices of the non-blank lines that start with none of `comment_prefixes`."""
        return (line_index for line_index, line in enumerate(self.lines) if line and line[0] not in comment_prefixes)

    def parse_header(self, line_indices: Iterator[int], field_names: str) -> tuple[int, list[float]]:
        """Consume the next of `line_indices`, and parse one number for each field name in `field_names`."""
        line_index = next(line_indices, None)
        if line_index is None:
            raise self.create_error(None, f"the file has no header line '{field_names}'.")
        tokens = self.lines[line_index].split()
        if len(tokens) != len(field_names.split()) or not all(map(is_number, tokens)):
            raise self.create_error(
                line_index, f"expected the header '{field_names}', found {quote_excerpt(self.lines[line_index])}."
            )
        return line_index, self.parse_numbers([line_index]).values.tolist()

    def parse_count(self, line_index: int, value: float | str, unit: str, min_count: int, max_count: int) -> int:
        """Validate a count from a header, before any array of that size is allocated."""
        if isinstance(value, str) and not is_number(value):
            raise self.create_error(
                line_index, f"the number of {unit} is {quote_excerpt(value)}, which is not a number."
            )
        size = float(value)
        if size > max_count:
            raise self.create_error(
                line_index, f"{format_number(size)} {unit} are more than the limit of {max_count:,}."
            )
        if not (size >= min_count and size.is_integer()):
            raise self.create_error(
                line_index,
                f"the number of {unit} is {format_number(size)}, but must be an integer of at least {min_count}.",
            )
        return int(size)

    def parse_numbers(self, line_indices: Iterable[int]) -> NumberTokens:
        values, parsed_line_indices, ends = array("d"), array("q"), array("q")
        for line_index in line_indices:
            tokens = self.lines[line_index].split()
            try:
                values.extend(map(float, tokens))
            except ValueError:
                token = next(token for token in tokens if not is_number(token))
                hint = " Write decimals with a point, and put spaces between numbers." * ("," in token)
                raise self.create_error(line_index, f"{quote_excerpt(token)} is not a number.{hint}") from None
            parsed_line_indices.append(line_index)
            ends.append(len(values))
        numbers = NumberTokens(self, np.array(values), np.array(parsed_line_indices), np.array(ends))
        numbers.check_entries(np.abs(numbers.values) <= MAX_MAGNITUDE, f"is not a number within ±{MAX_MAGNITUDE:g}")
        return numbers


def is_number(token: str) -> bool:
    try:
        float(token)
    except ValueError:
        return False
    return True


@dataclass(frozen=True, eq=False)
class NumberTokens:
    """The numbers on some lines of a file, in order. Line `line_indices[i]` ends before `values[ends[i]]`."""

    instance_file: InstanceFile
    values: np.ndarray
    line_indices: np.ndarray
    ends: np.ndarray

    def create_error(self, index: int, message: str) -> UsageError:
        """Create an error at the line of `values[index]`, or at the last line if `index` is out of range."""
        if len(self.line_indices) == 0:
            return self.instance_file.create_error(None, message)
        line_offset = min(int(np.searchsorted(self.ends, index, side="right")), len(self.line_indices) - 1)
        return self.instance_file.create_error(int(self.line_indices[line_offset]), message)

    def check_entries(self, valid: np.ndarray, message: str) -> None:
        """Raise `UsageError` for the first value where `valid` is False."""
        if not valid.all():
            index = int(np.argmin(valid))
            raise self.create_error(index, f"{format_number(self.values[index])} {message}.")

    def get_values(self, count: int, unit: str, column_count: int = 1) -> np.ndarray:
        """Return the values, after checking that they form `count` items of `column_count` numbers."""
        actual_count = len(self.values) // column_count
        if actual_count != count:
            remedy = "The file is truncated, or its header is wrong" if actual_count < count else "Correct the header"
            raise self.create_error(
                count * column_count, f"expected {count:,} {unit}, found {actual_count:,}. {remedy}."
            )
        return self.values

    def get_table(self, count: int, unit: str, field_names: str) -> np.ndarray:
        """Return the values as `count` rows, after checking that each line has the fields in `field_names`."""
        column_count = len(field_names.split())
        mismatches = np.flatnonzero(np.diff(self.ends, prepend=0) != column_count)
        if len(mismatches):
            line_index = int(self.line_indices[mismatches[0]])
            raise self.instance_file.create_error(
                line_index, f"expected '{field_names}', found {quote_excerpt(self.instance_file.lines[line_index])}."
            )
        return self.get_values(count, unit, column_count).reshape(count, column_count)


def write_lines(path: FilePath, lines: Iterable[object]) -> None:
    try:
        Path(path).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}. Give a writable path.") from None
