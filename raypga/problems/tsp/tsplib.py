"""Parser for TSPLIB files of type TSP and ATSP."""

from __future__ import annotations

import re

import numpy as np

from raypga.problems.arrays import format_number, is_index
from raypga.problems.text import InstanceFile, NumberTokens, quote_excerpt
from raypga.problems.tsp.distances import METRICS
from raypga.problems.tsp.problem import MAX_CITIES, MAX_MATRIX_CITIES, TSP
from raypga.validation import format_suggestion

_KEYS = (
    "NAME",
    "TYPE",
    "COMMENT",
    "DIMENSION",
    "EDGE_WEIGHT_TYPE",
    "EDGE_WEIGHT_FORMAT",
    "NODE_COORD_TYPE",
    "DISPLAY_DATA_TYPE",
)
_SECTIONS = ("NODE_COORD_SECTION", "EDGE_WEIGHT_SECTION", "DISPLAY_DATA_SECTION")
_ENTRY = re.compile(r"([A-Za-z_]+)\s*:?\s*(.*)")

# Whether the entries run along the upper triangle's rows, and whether they include the diagonal.
# One triangle in column-major order equals the other in row-major order.
_TRIANGLES = {
    "UPPER_ROW": (True, False),
    "LOWER_ROW": (False, False),
    "UPPER_DIAG_ROW": (True, True),
    "LOWER_DIAG_ROW": (False, True),
    "UPPER_COL": (False, False),
    "LOWER_COL": (True, False),
    "UPPER_DIAG_COL": (False, True),
    "LOWER_DIAG_COL": (True, True),
}


class _Document:
    """A file's `KEY : value` entries and its sections."""

    def __init__(self, instance_file: InstanceFile) -> None:
        self.instance_file = instance_file
        self.line_index_by_key: dict[str, int] = {}
        self.value_by_key: dict[str, str] = {}
        self.sections: dict[str, list[int]] = {}
        section = None
        line_indices = instance_file.iterate_line_indices()
        for line_index in line_indices:
            entry = _ENTRY.match(instance_file.lines[line_index])
            if entry is None and section is None:
                raise instance_file.create_error(
                    line_index,
                    f"expected 'KEY : value' or a section, found {quote_excerpt(instance_file.lines[line_index])}.",
                )
            if entry is None:
                section.append(line_index)  # type: ignore[union-attr]
            elif entry[1].upper() == "EOF":
                break
            else:
                section = self._add_entry(line_index, entry[1].upper(), entry[2])
        for line_index in line_indices:
            if instance_file.lines[line_index].upper() != "EOF":
                raise instance_file.create_error(
                    line_index, "the file has content after EOF. Keep one instance per file."
                )

    def _add_entry(self, line_index: int, key: str, value: str) -> list[int] | None:
        if key in self.line_index_by_key and key != "COMMENT":
            raise self.instance_file.create_error(
                line_index, f"{key} is also on line {self.line_index_by_key[key] + 1}. Give it once."
            )
        if key not in _KEYS + _SECTIONS:
            hint = "" if key.endswith("_SECTION") else " " + format_suggestion(key, _KEYS + _SECTIONS)
            raise self.instance_file.create_error(
                line_index, f"{quote_excerpt(key)} is not a keyword of a plain TSP or ATSP file.{hint}"
            )
        self.line_index_by_key[key], self.value_by_key[key] = line_index, value
        if key == "TYPE":  # Validate now: another TYPE would fail later with a less specific error.
            self.get_choice(key, ("TSP", "ATSP"))
        if key in _SECTIONS and value:
            raise self.instance_file.create_error(
                line_index, f"{quote_excerpt(value)} follows {key}. Start the data on the next line."
            )
        return self.sections.setdefault(key, []) if key in _SECTIONS else None

    def get_value(self, key: str) -> str:
        if key not in self.value_by_key:
            raise self.instance_file.create_error(
                None, f"{key} is missing. Add it, or check whether the file is truncated."
            )
        return self.value_by_key[key]

    def get_choice(self, key: str, choices: tuple[str, ...]) -> str:
        token = (self.get_value(key).upper().split() or [""])[0]  # A comment may follow.
        if token not in choices:
            raise self.instance_file.create_error(
                self.line_index_by_key[key], f"{key} is {quote_excerpt(token)}. Use one of {', '.join(choices)}."
            )
        return token

    def parse_section(self, section: str) -> NumberTokens:
        self.get_value(section)
        if not self.sections[section]:
            raise self.instance_file.create_error(
                self.line_index_by_key[section], f"{section} is empty. The file may be truncated."
            )
        return self.instance_file.parse_numbers(self.sections[section])

    def parse_coordinates(self, section: str, size: int, field_names: str) -> np.ndarray:
        """Return the coordinates in `section`, sorted by city number."""
        numbers = self.parse_section(section)
        table = numbers.get_table(size, "cities", field_names)
        valid = np.ones(table.shape, bool)
        valid[:, 0] = is_index(table[:, 0], 1, size)
        numbers.check_entries(valid.ravel(), f"is not a city. They are numbered from 1 to {size}")
        first_row_indices = np.unique(table[:, 0], return_index=True)[1]
        valid[:, 0] = np.isin(np.arange(size), first_row_indices)
        numbers.check_entries(valid.ravel(), "is a duplicate city number")
        return table[first_row_indices, 1:]


def parse_instance(instance_file: InstanceFile) -> TSP:
    document = _Document(instance_file)
    metric = document.get_choice("EDGE_WEIGHT_TYPE", ("EXPLICIT", *filter(str.isupper, METRICS)))
    max_city_count = MAX_MATRIX_CITIES if metric == "EXPLICIT" else MAX_CITIES
    declared_size = document.get_value("DIMENSION")
    size = instance_file.parse_count(
        document.line_index_by_key["DIMENSION"], declared_size, "cities", 1, max_city_count
    )
    name = document.value_by_key.get("NAME", "").removesuffix(".tsp") or instance_file.stem
    if metric != "EXPLICIT":
        if "EDGE_WEIGHT_SECTION" in document.line_index_by_key:
            message = f"{metric} computes distances, but the file lists them too. Use EXPLICIT, or remove the section."
            raise instance_file.create_error(document.line_index_by_key["EDGE_WEIGHT_SECTION"], message)
        field_names = "city x y z" if metric.endswith("3D") else "city x y"
        return TSP(document.parse_coordinates("NODE_COORD_SECTION", size, field_names), metric, name=name)
    problem = TSP(matrix=_parse_matrix(document, size), name=name)
    for section in ("NODE_COORD_SECTION", "DISPLAY_DATA_SECTION"):
        if section in document.sections:
            is_3d = section == "NODE_COORD_SECTION" and document.value_by_key.get("NODE_COORD_TYPE") == "THREED_COORDS"
            field_names = "city x y z" if is_3d else "city x y"
            problem.coordinates = document.parse_coordinates(section, size, field_names)[:, :2]
    return problem


def _parse_matrix(document: _Document, size: int) -> np.ndarray:
    matrix_format = document.get_choice("EDGE_WEIGHT_FORMAT", ("FULL_MATRIX", *_TRIANGLES))
    numbers, unit = document.parse_section("EDGE_WEIGHT_SECTION"), f"distances for {size} cities as {matrix_format}"
    if matrix_format == "FULL_MATRIX":
        matrix = numbers.get_values(size * size, unit).reshape(size, size)
        if "TYPE" in document.value_by_key and document.get_choice("TYPE", ("TSP", "ATSP")) == "TSP":
            for i, j in np.argwhere(matrix != matrix.T)[:1]:
                raise numbers.create_error(
                    j * size + i,
                    f"the distance from city {j + 1} to {i + 1} is {format_number(matrix[j, i])}, "
                    f"but the reverse is {format_number(matrix[i, j])}. Correct one of them, or use TYPE : ATSP.",
                )
        return matrix
    is_upper, has_diagonal = _TRIANGLES[matrix_format]
    values = numbers.get_values(size * (size + 1 if has_diagonal else size - 1) // 2, unit)
    lower_mask = np.tri(size, k=0 if has_diagonal else -1, dtype=bool)
    matrix = np.zeros((size, size))
    matrix[lower_mask.T if is_upper else lower_mask] = values
    return matrix + matrix.T
