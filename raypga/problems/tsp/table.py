"""Parser for a CSV file of city coordinates."""

from __future__ import annotations

import csv
import re

import numpy as np

from raypga.problems.arrays import MAX_MAGNITUDE
from raypga.problems.text import InstanceFile, is_number, quote_excerpt
from raypga.problems.tsp.problem import MAX_CITIES, TSP

Record = tuple[int, list[str]]  # A line index and the cells on that line.

_AXIS_BY_NAME = {
    "x": "x",
    "y": "y",
    "z": "z",
    "lat": "latitude",
    "latitude": "latitude",
    "lon": "longitude",
    "lng": "longitude",
    "long": "longitude",
    "longitude": "longitude",
}
_MAX_DEGREES = {"latitude": 90.0, "longitude": 360.0}
_TOTAL_LABEL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
_MISSING_HEADER_HINT = "Add a header line that names the columns x and y, or lat and lon."


def parse_instance(instance_file: InstanceFile) -> TSP:
    delimiter = _detect_delimiter(instance_file)
    records, cell_count, columns = _detect_layout(instance_file, _parse_records(instance_file, delimiter))
    if not records:
        raise instance_file.create_error(None, "the file has a header but no cities.")
    instance_file.parse_count(records[-1][0], len(records), "cities", 1, MAX_CITIES)
    points, decimal_separators = [], set[str]()
    for line_index, cells in records:
        if any(cells[cell_count:]):
            hint = f"Quote any cell that contains {delimiter!r}."
            raise instance_file.create_error(line_index, f"expected {cell_count} cells, found {len(cells)}. {hint}")
        cells += [""] * (cell_count - len(cells))
        points.append(
            [
                _parse_coordinate(instance_file, line_index, axis, cells[column_index], delimiter)
                for axis, column_index in columns.items()
            ]
        )
        decimal_separators.update(
            separator for column_index in columns.values() for separator in ".," if separator in cells[column_index]
        )
        if len(decimal_separators) > 1:
            raise instance_file.create_error(
                line_index, "some numbers have a point and some a comma. Use one, for decimals only."
            )
    if any(_TOTAL_LABEL.fullmatch(cell) for cell in cells):
        raise instance_file.create_error(
            line_index, "this row looks like a total, not a city. Remove it, or rename the city."
        )
    return TSP(points, "haversine" if "latitude" in columns else "euclidean", name=instance_file.stem)


def _detect_layout(instance_file: InstanceFile, records: list[Record]) -> tuple[list[Record], int, dict[str, int]]:
    """Return the data records, the maximum cell count, and the column index of each coordinate."""
    for index, (line_index, cells) in enumerate(records):
        if columns := _find_named_columns(instance_file, line_index, cells):
            return records[index + 1 :], len(cells), columns
        if sum(is_number(_normalize_number(cell)) for cell in cells) >= 2:  # A data row: no header can follow.
            break
    return records, len(records[0][1]), _find_unnamed_columns(instance_file, records)


def _detect_delimiter(instance_file: InstanceFile) -> str:
    """Detect the delimiter on the last line, as a title may come first. Commas may be decimal separators, so they
    rank last.
    """
    last_line = re.sub(
        r'"[^"]*"',
        "",
        next(
            (instance_file.lines[line_index] for line_index in reversed(list(instance_file.iterate_line_indices()))), ""
        ),
    )
    return next((separator for separator in "\t;|," if separator in last_line), " " if " " in last_line else ",")


def _parse_records(instance_file: InstanceFile, delimiter: str) -> list[Record]:
    reader = csv.reader(instance_file.raw_lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        records = [(reader.line_num - 1, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise instance_file.create_error(reader.line_num - 1, f"this is not valid CSV: {error}.") from None
    records = [(line_index, cells) for line_index, cells in records if any(cells) and not _is_comment(cells)]
    if not records:
        raise instance_file.create_error(None, "the file contains no coordinates.")
    return records


def _is_comment(cells: list[str]) -> bool:
    """Return whether `cells` is a comment. A header "#,x,y", a name "#3" and the value "#N/A" are not."""
    data_cell_count = sum(is_number(_normalize_number(cell)) or bool(_parse_axis(cell)) for cell in cells)
    return cells[0].startswith("#") and data_cell_count < (2 if cells[0].split()[0] == "#" else 1)


def _parse_axis(cell: str) -> str | None:
    """Return the axis that a header cell such as "X", "x_coord", "stop_lat" or "Latitude (deg)" names."""
    words = re.findall(r"[^\W_]+", re.sub(r"\(.*\)|\[.*\]", "", cell.lower()))
    axes = [_AXIS_BY_NAME[word] for word in words if word in _AXIS_BY_NAME]
    return axes[0] if len(axes) == 1 and len(words) <= 2 else None


def _find_named_columns(instance_file: InstanceFile, line_index: int, cells: list[str]) -> dict[str, int]:
    """Return the column index of each coordinate, or an empty dict if `cells` is not a header."""
    axes = [_parse_axis(cell) for cell in cells]
    is_planar, is_geographic = {"x", "y"} <= set(axes), {"latitude", "longitude"} <= set(axes)
    if is_planar and is_geographic:
        raise instance_file.create_error(line_index, "there are columns for both x, y and lat, lon. Keep one pair.")
    expected_axes = (
        ["latitude", "longitude"] if is_geographic else ["x", "y", "z"][: 2 + ("z" in axes)] if is_planar else []
    )
    for axis in expected_axes:
        if axes.count(axis) > 1:
            raise instance_file.create_error(line_index, f"{axes.count(axis)} columns could be {axis}. Keep one.")
    return {axis: axes.index(axis) for axis in expected_axes}


def _find_unnamed_columns(instance_file: InstanceFile, records: list[Record]) -> dict[str, int]:
    """Find two numeric columns in a file without a header. A column of names or row numbers may precede them."""
    line_index, cells = records[0]
    numeric_columns = [column_index for column_index, cell in enumerate(cells) if is_number(_normalize_number(cell))]
    row_number_sequences = [[str(start + index) for index in range(len(records))] for start in (0, 1)]
    if len(numeric_columns) == 3 and [cells[0] for _, cells in records] in row_number_sequences:
        numeric_columns = numeric_columns[1:]
    if len(numeric_columns) != 2:
        raise instance_file.create_error(
            line_index,
            f"cannot identify the coordinate columns in {quote_excerpt(instance_file.lines[line_index])}. "
            f"{_MISSING_HEADER_HINT}",
        )
    return dict(zip("xy", numeric_columns, strict=True))


def _normalize_number(cell: str) -> str:
    return cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")


def _parse_coordinate(instance_file: InstanceFile, line_index: int, axis: str, cell: str, delimiter: str) -> float:
    limit = _MAX_DEGREES.get(axis, MAX_MAGNITUDE)
    if axis not in _MAX_DEGREES and delimiter != ";" and re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell):
        raise instance_file.create_error(
            line_index, f"the comma in {quote_excerpt(cell)} may mark thousands or decimals. Write it without."
        )
    value = float(_normalize_number(cell)) if is_number(_normalize_number(cell)) else np.nan
    if not abs(value) <= limit:
        raise instance_file.create_error(
            line_index, f"{axis} is {quote_excerpt(cell)}. Give a plain number within ±{limit:g}."
        )
    return value
