"""The plots of the record, the HTML report, and the status of a checkpoint."""

import html
import inspect
import threading
import time

import numpy as np
import pytest
from click.testing import CliRunner

import raypga
from raypga.api.keywords import Keywords
from raypga.cli.commands import main
from raypga.reporting.evaluation_plots import compute_importances

MARKUP = "<script>alert('$\\x')</script>"
SPACE = {
    "rate": raypga.Real(1e-5, 1, log=True),
    MARKUP: raypga.Categorical(["$\\x$", None]),
    "unused": raypga.Real(0, 1),
}


def compute_loss(x):
    if x["unused"] > 0.8:
        raise ValueError(MARKUP)
    return abs(np.log10(x["rate"]) + 3) + 0.1 * (x[MARKUP] is None)


def run_search(f=compute_loss, **keywords):
    options = {"seed": 1, "max_evaluations": 100, "record": True, "on_error": "worst", "backend": "inline"}
    return raypga.minimize(f, SPACE, **options | keywords)


def test_importance_is_not_confounded_by_convergence():
    xs = np.random.default_rng(0).uniform(-1, 1, (3, 2000)) * 0.995 ** np.arange(2000)
    columns = {
        "unused": xs[0],
        "weak": xs[1],
        "strong": xs[2],
        "fun": xs[1] ** 2 + 3 * xs[2] ** 2,
        "violation": 0 * xs[0],
    }
    assert compute_importances(columns) == pytest.approx({"strong": 0.9, "weak": 0.1, "unused": 0}, abs=0.04)


def test_report_is_self_contained_and_keeps_text_as_text(tmp_path):
    result = run_search(checkpoint=tmp_path / "run", initial={"rate": 0.1, MARKUP: None, "unused": 0.9})
    assert CliRunner().invoke(main, ["report", str(tmp_path / "run")]).exit_code == 0
    page = (tmp_path / "run.html").read_text(encoding="utf-8")
    assert "<script" not in page and "http:" not in page and page.count('src="data:image/png') == 5
    assert f"<td>{result.failures}</td><td>ValueError: {MARKUP}</td>" in html.unescape(page)


@pytest.mark.parametrize("budget", [1, 30])
def test_record_plots_show_every_evaluation(budget, tmp_path):
    result = run_search(max_evaluations=budget, initial={"rate": 0.1, MARKUP: None, "unused": 0})
    figure = result.plot("timeline", "variables", "importance", path=tmp_path / "plot.png")
    assert len(figure.axes[0].collections[0].get_segments()) == budget
    assert len(figure.axes[2].collections[0].get_offsets()) == budget - result.failures


def test_status_follows_a_run_until_it_ends(tmp_path):
    has_started = threading.Event()

    def compute_slowly(x):
        time.sleep(0.03)
        return compute_loss(x)

    keywords = {"checkpoint": tmp_path / "run", "max_evaluations": 40, "callback": lambda _: has_started.set()}
    thread = threading.Thread(target=run_search, args=(compute_slowly,), kwargs=keywords)
    thread.start()
    assert has_started.wait(100)
    output = CliRunner().invoke(main, ["status", str(tmp_path / "run"), "--follow"]).output
    thread.join()
    assert "not yet" in output and "ends at max_evaluations=40" in output
    assert "max_evaluations, after 40 evaluations" in output.split("\n\n")[-1]


def test_help_shows_every_keyword():
    parameters = inspect.signature(raypga.minimize).parameters
    assert list(parameters) == ["f", "space", *Keywords.__annotations__]
    assert str(parameters["on_error"]) == "on_error: 'str' = 'raise'"
