"""The results of the two papers behind raypga, each as a figure and a table that compare theory with simulation."""

from __future__ import annotations

import csv
import importlib
import os
from collections.abc import Iterable
from pathlib import Path

from raypga.errors import UsageError
from raypga.reporting.plots import create_figure
from raypga.validation import check_choice, check_integer

_MODULE_BY_NAME = {
    "fig1": "speed",
    "fig2": "supply",
    "fig3": "supply",
    "fig4": "speed",
    "fig5": "speed",
    "fig6": "graphs",
    "fig7": "quality",
    "fig8": "graphs",
    "fig9": "quality",
    "cellular": "grid",
}
NAMES = tuple(_MODULE_BY_NAME)


def reproduce(
    names: str | Iterable[str] | None = None, out: str | os.PathLike[str] = ".", *, runs: int = 100
) -> list[Path]:
    """Write NAME.png and NAME.csv into the directory `out` for each name, and return their paths.

    Parameters
    ----------
    names
        Any of `NAMES`; by default all. "fig1" to "fig9" are the figures of Cantú-Paz and Goldberg, and
        "cellular" is the 4x4 experiment of Muhammad, Bargiela and King.
    runs
        Seeded runs for each point.
    """
    selected_names = list(dict.fromkeys([names] if isinstance(names, str) else names or NAMES))
    for name in selected_names:
        check_choice("name", name, NAMES)
    runs, output_directory = check_integer("runs", runs), Path(out)
    written_paths = []
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        for name in selected_names:
            figure = create_figure(figsize=(10, 3.8), dpi=90)
            rows = getattr(importlib.import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), f"plot_{name}")(figure, runs)
            image_path, table_path = output_directory / f"{name}.png", output_directory / f"{name}.csv"
            figure.savefig(image_path)
            _write_table(table_path, rows)
            written_paths += [image_path, table_path]
    except OSError as error:
        raise UsageError(f"Cannot write to out={str(out)!r}: {error}. Give a writable directory.") from None
    return written_paths


def _write_table(path: Path, rows: list[dict[str, object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        for row in rows:
            writer.writerow({k: f"{v:.6g}" if isinstance(v, float) else v for k, v in row.items()})
