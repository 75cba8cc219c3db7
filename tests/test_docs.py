"""The Python blocks of the documentation and the examples run, and the links resolve."""

import inspect
import re
import runpy
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

import raypga
from raypga.api.keywords import Keywords
from raypga.cli.keywords import ALGORITHMS, MODELS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def extract_script(page):
    """Return the Python blocks at their original line numbers, so that a traceback refers to the page."""
    text, script = page.read_text(encoding="utf-8"), ""
    for block in FENCE.finditer(text):
        if block[1] == "python":
            script += "\n" * (text.count("\n", 0, block.start(2)) - script.count("\n")) + block[2]
    return script


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES if extract_script(page)], ids=lambda page: page.name)
def test_python_blocks_run_in_order(page, tmp_path):
    (tmp_path / "page.py").write_text(extract_script(page), encoding="utf-8")
    shutil.copytree(ROOT / "examples" / "data", tmp_path / "examples" / "data")
    process = subprocess.run([sys.executable, "page.py"], capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stderr.replace(str(tmp_path / "page.py"), str(page))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_to_files_and_headings(page):
    def read_prose(file):
        return FENCE.sub("", file.read_text(encoding="utf-8"))

    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", re.sub("`.*?`", "", read_prose(page))):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", read_prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_reference_lists_every_public_name():
    names = {*raypga.__all__, *Keywords.__annotations__, *(field.name for field in fields(raypga.Result))}
    names = {name for name in names if not name.startswith("_")}
    for name in [*ALGORITHMS.values(), *MODELS.values(), "Problem", "Real", "Binary"]:
        names |= set(inspect.signature(getattr(raypga, name)).parameters)
    text = "".join(
        (ROOT / f"docs/{name}.md").read_text(encoding="utf-8") for name in ("reference", "spaces", "discrete")
    )
    code = " ".join(re.findall("`(.*?)`", text))
    assert names - set(re.findall(r"\w+", code)) == set()


EXAMPLE_CHECKS = {
    "external_simulator": lambda variables: variables["result"].fun < 2 and Path("controller.ckpt").exists(),
    "feature_selection": lambda variables: (
        variables["result"].x.sum() < 12 and variables["compute_test_accuracy"](variables["result"].x) > 0.9
    ),
    "hyperparameters": lambda variables: variables["result"].fun > 0.95,
    "job_shop": lambda variables: variables["compute_makespan"](variables["result"].x) <= 57,
    "ode_fit": lambda variables: variables["result"].x == pytest.approx(variables["true_rates"], rel=0.1),
    "particle_swarm": lambda variables: variables["result"].fun < 1,
    "pressure_vessel": lambda variables: variables["result"].feasible and 6059.7 < variables["result"].fun < 6100,
    "trap_sizing": lambda variables: variables["success_count"] >= 45,
    "truss_front": lambda variables: len(variables["result"].fun) > 20 and Path("truss.png").exists(),
}


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example_solves_its_task(example):
    assert EXAMPLE_CHECKS[example.stem](runpy.run_path(str(example), run_name="__main__"))
