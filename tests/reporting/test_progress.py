"""The progress bar and the log lines."""

import io
import itertools
import logging
import subprocess
import sys

import pytest

import raypga
from raypga.problems import OneMax
from raypga.reporting import progress

SMALL_RUN = {"seed": 1, "workers": 1, "max_evaluations": 2000}


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def force_reports(monkeypatch):
    """Make a progress report due at every check."""
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0.0)
    monkeypatch.setattr(progress, "perf_counter", itertools.count(step=100).__next__)


def test_terminal_bar_is_cleared_after_run(force_reports, monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    raypga.solve(OneMax(8), **SMALL_RUN)
    *_, last, cleared, end = sys.stderr.getvalue().split("\r")
    assert all(part in last for part in ("%", " left", "best 8 ", "/s", "1 worker"))
    assert (cleared.strip(), end) == ("", "")


def test_non_terminal_gets_lines_only_on_request(force_reports, capsys, caplog):
    raypga.solve(OneMax(8), **SMALL_RUN)
    assert capsys.readouterr().err == ""
    raypga.solve(OneMax(8), progress=True, **SMALL_RUN)
    lines = capsys.readouterr().err
    assert "best 8 " in lines and "\r" not in lines
    with caplog.at_level(logging.INFO, "raypga"):
        raypga.solve(OneMax(8), progress=False, **SMALL_RUN)
        assert "evals" not in caplog.text
        raypga.solve(OneMax(8), **SMALL_RUN)
    assert "best 8 " in caplog.text and capsys.readouterr().err == ""


def test_progress_reports_fronts_and_infeasibility(force_reports, capsys):
    space = raypga.Real(0, 1, 2)
    raypga.minimize(lambda x: x, space, objectives=2, progress=True, **SMALL_RUN)
    raypga.minimize(sum, space, constraints=lambda x: 1, progress=True, **SMALL_RUN)
    lines = capsys.readouterr().err
    assert "front of" in lines and "(not feasible)" in lines


def test_compilation_notice_prints_once_without_importing_tqdm(tmp_path):
    (tmp_path / "run.py").write_text(
        "import sys, raypga\n"
        "from raypga.jit.decorators import compile_kernel\n"
        "from raypga.reporting import progress\n"
        "progress._QUIET_SECONDS = 1e9\n"
        "@compile_kernel\n"
        "def get_first_gene(x):\n"
        "    return x[0]\n"
        "raypga.minimize(get_first_gene, raypga.Binary(8), max_evaluations=50, workers=1, progress=True)\n"
        "assert 'tqdm' not in sys.modules\n"
    )
    process = subprocess.run([sys.executable, tmp_path / "run.py"], capture_output=True, text=True, check=True)
    assert process.stderr.count("\n") == process.stderr.count("compiling") == 1
