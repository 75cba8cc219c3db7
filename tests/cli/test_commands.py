"""The `raypga` command."""

import csv
import json
import os
import signal
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import raypga
from raypga.api.keywords import Keywords
from raypga.cli import options
from raypga.cli.commands import main
from raypga.cli.keywords import ALGORITHMS, MODELS
from raypga.cli.output import format_json
from raypga.cli.problem_loader import get_builtin_problems

TORUS = Path(__file__).parents[2] / "examples" / "data" / "torus.txt"
SMALL_RUN = "--seed 1 --workers 1 --max-evaluations 300"

MODEL = """
import raypga

def count_ones(x):
    return x.sum()

def raise_key_error(x):
    return {}["absent"] if x[:3].all() else x.sum()

problem = raypga.Problem(count_ones, raypga.Binary(12), "max")
broken = raypga.Problem(raise_key_error, raypga.Binary(12), "max")
"""


@pytest.fixture(autouse=True)
def enter_project_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("model.py").write_text(MODEL)


def invoke_command(line, *extra_arguments):
    return CliRunner().invoke(main, [*line.split(), *map(str, extra_arguments)], catch_exceptions=False)


def run_and_load(line, *extra_arguments):
    completed = invoke_command(f"run {line} {SMALL_RUN} --save run.result", *extra_arguments)
    assert completed.exit_code == 0, completed.stderr
    return raypga.Result.load("run.result")


def run_subprocess(line):
    completed = subprocess.run(
        [sys.executable, "-m", "raypga", *line.split()], capture_output=True, text=True, timeout=300
    )
    assert completed.returncode == 0, completed.stderr
    return completed


def parse_strict_json(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def test_help_does_not_import_slow_modules():
    code = "import sys, raypga.cli; print({'numpy', 'numba', 'ray', 'tqdm'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_every_keyword_and_argument_has_an_option():
    option_names = set(options.get_option_names(*options.SECTIONS))
    only_in_python = {"args", "vectorized", "constraints", "improve", "callback", "initial_values"}
    assert set(Keywords.__annotations__) - option_names == only_in_python
    for name in [*ALGORITHMS.values(), *MODELS.values()]:
        assert {field.name for field in fields(getattr(raypga, name))} <= option_names, name


@pytest.mark.parametrize("name", get_builtin_problems())
def test_every_built_in_problem_can_be_planned(name):
    completed = invoke_command(f"plan {name} --t-f 0.01 --t-c 0.001 --generations 50 --workers 8")
    assert "T_f = 10 ms" in completed.stdout and "8 workers" in completed.stdout, completed.stderr


def test_number_suffix_selects_problem_variant():
    result = run_and_load("dtlz1 --objectives 4 --size 6")
    assert result.problem.lower().startswith("dtlz1") and (result.x.shape[1], result.fun.shape[1]) == (6, 4)


def test_run_prints_the_plan_before_the_result_and_quiet_only_the_result():
    text = invoke_command(f"run trap --blocks 3 --order 3 {SMALL_RUN}").stdout
    assert text.index("Plan") < text.index("fun ")
    assert invoke_command(f"run trap {SMALL_RUN} --quiet").output.startswith("fun ")


def test_solution_is_written_in_instance_format():
    result = run_and_load("--out cut.txt", TORUS)
    sides = np.loadtxt("cut.txt", dtype=int)
    edges = np.loadtxt(TORUS, skiprows=1, dtype=int)
    assert edges[sides[edges[:, 0] - 1] != sides[edges[:, 1] - 1], 2].sum() == result.fun


def test_json_solution_is_valid_initial_genome():
    first = run_and_load("model.py:problem --out x.json")
    assert parse_strict_json(Path("x.json").read_text()) == first.x.tolist()
    assert run_and_load(f"model.py:problem --initial x.json --target {first.fun}").nfev < 30


def test_options_configure_model_and_algorithm():
    plan = run_and_load("trap --demes 4 --deme-size 1e1 --topology +1+2 --epoch 3 --crossover uniform --elite 2").plan
    assert (plan.model.demes, plan.model.deme_size, plan.model.topology, plan.model.epoch) == (
        4,
        10,
        "+1+2",
        3,
    )
    assert (plan.rounds[0].algorithms[0].crossover, plan.rounds[0].algorithms[0].elite) == ("uniform", 2)
    assert run_and_load("trap --population 20").plan.model == raypga.MasterSlave(20)
    assert run_and_load("sphere --weight 0.5").plan.rounds[0].algorithms[0].weight == 0.5
    model = run_and_load("onemax --shape 3x4 --mutation-rate 0.2:0.01:10").plan.model
    assert (model.shape, model.mutation_rate) == ((3, 4), raypga.Cooling(0.2, 0.01, 10))


def test_option_overrides_problem_algorithm_and_keeps_operators():
    (algorithm,) = run_and_load("--crossover-rate 0.5", TORUS).plan.rounds[0].algorithms
    assert (type(algorithm), algorithm.crossover, algorithm.crossover_rate) == (raypga.Memetic, "custom", 0.5)


def test_saved_plan_repeats_run():
    first = run_and_load("trap --demes 3")
    Path("plan.json").write_text(first.plan.to_json())
    os.rename("run.result", "first.result")
    for file in ("plan.json", "first.result"):
        repeated = run_and_load(f"trap --plan {file}")
        assert repeated.plan.model.demes == 3 and repeated.x.tolist() == first.x.tolist()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rnu trap", "Did you mean 'run'"),
        ("run", "PROBLEM"),
        ("run trap --wrokers 2", "Did you mean '--workers'"),
        ("run trap --workers two", "'two' is not a number"),
        ("run trap --workers 0", "--workers=0"),
        ("run trap --algorithm cames", "Did you mean 'cmaes'"),
        ("run trap --model island", "Did you mean 'islands'"),
        ("run trap --demes 4 --topology rign", "ring"),
        ("run trap --resources CPU", "CPU=4,GPU=1"),
        ("run trpa", "Did you mean 'trap'"),
        ("run modle.py:problem", "Did you mean 'model.py'"),
        ("run model.py:problme", "Did you mean 'problem'"),
        ("run model.py:count_ones", "not a Problem"),
        ("run model.py", "Name one"),
        ("run .", "."),
        ("run trap --size 3", "--size does not apply"),
        ("run trap --kind tsp", "--kind does not apply"),
        ("run model.py:problem --blocks 3", "--blocks does not apply"),
        ("run trap --demes 2 --population 8", "--population does not apply"),
        ("run sphere --algorithm de --tournament 3", "--tournament does not apply"),
        ("run sphere --crossover pmx", "pmx"),
        ("run trap --mutation-rate 0.2:0.1:5", "cellular"),
        ("run trap --plan model.py", "not JSON"),
        ("run trap --initial absent.json", "absent.json"),
        ("run trap --out absent/x.txt", "--out absent/x.txt"),
        ("run trap --save .", "--save ."),
        ("run trap --out a --save ./a", "would overwrite --out"),
        ("run model.py:problem --out model.py", "would overwrite PROBLEM"),
        ("plan trap --t-f -1", "--t-f=-1"),
        ("plot absent.result", "absent.result"),
        ("plot model.py", "not a raypga result"),
        ("reproduce fig22", "Did you mean 'fig2'"),
    ],
)
def test_usage_error_prints_one_line_and_writes_nothing(line, message):
    completed = invoke_command(line)
    assert (completed.exit_code, completed.stdout) == (2, "")
    assert message in completed.stderr and completed.stderr.count("\n") == 1
    assert set(os.listdir()) == {"model.py"} and Path("model.py").read_text() == MODEL


@pytest.mark.parametrize("input_option", ["--initial", "--plan"])
@pytest.mark.parametrize(
    "output", ["--save start.json", "--out link.json", "--checkpoint ./start.json", "--save file://start.json"]
)
def test_output_that_would_overwrite_an_input_is_rejected(input_option, output):
    content = json.dumps([1] * 12)
    Path("start.json").write_text(content)
    os.link("start.json", "link.json")
    completed = invoke_command(f"run model.py:problem {SMALL_RUN} {input_option} start.json {output}")
    assert completed.exit_code == 2 and f"would overwrite {input_option}" in completed.stderr
    assert Path("start.json").read_text() == content


def test_plan_with_float_counts_and_lowercase_kind_is_read():
    first = run_and_load("sphere --algorithm de --population 20")
    values = json.loads(first.plan.to_json().replace('"DE"', '"de"'), parse_int=float)
    Path("plan.json").write_text(json.dumps(values))
    assert run_and_load("sphere --plan plan.json").fun == first.fun
    values["rounds"][0]["size"] = 20.5
    Path("plan.json").write_text(json.dumps(values))
    assert "rounds[0].size is 20.5" in invoke_command("run sphere --plan plan.json").stderr


def test_sigterm_keeps_output_and_exit_status_130():
    Path("terminated.py").write_text(
        "import itertools, signal, raypga\n"
        "calls = itertools.count()\n"
        "def f(x):\n"
        "    if next(calls) == 100:\n"
        "        signal.raise_signal(signal.SIGTERM)\n"
        "    return x.sum()\n"
        "problem = raypga.Problem(f, raypga.Binary(60))\n"
    )
    Path("early.py").write_text("import signal\nsignal.raise_signal(signal.SIGTERM)\n")
    # Where the command has no handler of its own, this one fails the test instead of ending pytest.
    previous_handler = signal.signal(signal.SIGTERM, lambda *_: pytest.fail("SIGTERM was not handled"))
    try:
        completed = invoke_command(f"run terminated.py {SMALL_RUN} --save run.result --checkpoint run.ckpt")
        early = invoke_command("run early.py")
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    assert completed.exit_code == 130 and "stop    interrupted" in completed.stdout
    assert raypga.Result.load("run.result").stop == "interrupted"
    assert early.exit_code == 130 and "before there was a result" in early.stderr


def test_failing_fitness_prints_user_traceback_and_saves_partial_result():
    completed = invoke_command(f"run model.py:broken {SMALL_RUN} --save run.result")
    assert completed.exit_code == 1
    assert "in raise_key_error" in completed.stderr and "KeyError: 'absent'" in completed.stderr
    assert "evaluator.py" not in completed.stderr
    assert raypga.Result.load("run.result").fun > 0


@pytest.mark.parametrize("code", ["import absent_module", "def f(:", "raise SystemExit(0)"])
def test_load_error_prints_line_number(code):
    Path("bad.py").write_text(f"\n{code}\n")
    completed = invoke_command("run bad.py:problem")
    assert (
        completed.exit_code == 1
        and 'bad.py", line 2' in completed.stderr
        and "problem_loader.py" not in completed.stderr
    )


def test_json_is_only_stdout_when_user_code_prints():
    Path("verbose.py").write_text(
        "import atexit, os, raypga\n"
        "print('loading'); atexit.register(print, 'leaving')\n"
        "def f(x):\n"
        "    os.write(1, b'raw')\n"
        "    return float('inf') if x.sum() > 1 else x.sum()\n"
        "problem = raypga.Problem(f, raypga.Binary(10))\n"
    )
    completed = run_subprocess(f"run verbose.py {SMALL_RUN} --json")
    result = parse_strict_json(completed.stdout)
    assert result["fun"] == sum(result["x"]) and result["seed"] == 1
    assert {"nfev", "replayed", "feasible", "failures", "plan", "stop", "populations", "history"} <= set(result)
    assert {"startup", "compute", "communication", "total"} == set(result["timings"])
    assert all(word in completed.stderr for word in ("loading", "raw", "leaving", "Plan"))


def test_format_json_converts_any_value():
    value = {1: np.array([np.nan, 1.5]), "a": (np.int64(2), np.True_, -np.inf, np.array([len, "b"], object))}
    assert parse_strict_json(format_json(value)) == {"1": [None, 1.5], "a": [2, True, None, [repr(len), "b"]]}


def test_plan_json_output_is_runnable():
    Path("plan.json").write_text(
        run_subprocess("plan trap --t-f 1e-3 --t-c 1e-3 --workers 16 --quality 0.8 --json").stdout
    )
    planned = raypga.Plan.from_json(Path("plan.json").read_text())
    assert run_and_load("trap --plan plan.json").plan.model == planned.model


def test_user_file_is_serialized_to_workers_without_reexecution():
    os.mkdir("study")
    Path("study/neighbour.py").write_text("def count_differences(a, b):\n    return (a != b).sum()\n")
    Path("study/main.py").write_text(
        "import os, numpy as np, raypga, neighbour\n"
        "open('loads.txt', 'a').write('once')\n"
        "goal, driver = np.random.default_rng().integers(2, size=8), os.getpid()\n"
        "np.savetxt('goal.txt', goal)\n"
        "def f(x):\n"
        "    assert os.getpid() != driver\n"
        "    return neighbour.count_differences(x, goal)\n"
        "problem = raypga.Problem(f, raypga.Binary(8))\n"
    )
    result = parse_strict_json(
        run_subprocess("run study/main.py:problem --backend ray --workers 2 --target 0 --json").stdout
    )
    assert result["x"] == np.loadtxt("goal.txt").tolist()
    assert Path("loads.txt").read_text() == "once"


def test_plot_draws_a_saved_result():
    run_and_load("trap --demes 4")
    assert (
        invoke_command("plot run.result").exit_code
        == invoke_command("plot run.result topology --out graph.svg").exit_code
        == 0
    )
    assert Path("run.result.png").read_bytes().startswith(b"\x89PNG") and "<svg" in Path("graph.svg").read_text()
    assert "needs several objectives" in invoke_command("plot run.result front").stderr


def test_reproduce_writes_a_figure_and_its_table():
    assert "fig1" in invoke_command("reproduce --list").stdout.split()
    assert invoke_command("reproduce fig6 --runs 2 --out figures").exit_code == 0
    assert sorted(os.listdir("figures")) == ["fig6.csv", "fig6.png"]


def test_evaluations_are_written_as_csv_in_which_text_stays_text():
    Path("labelled.py").write_text(
        "import raypga\n"
        "def f(x):\n"
        "    return {'fun': -x['size'], '=key': 'a,\"b\"\\nä'}\n"
        "problem = raypga.Problem(f, {'size': raypga.Real(1, 2), 'label': raypga.Categorical(['=1+1', '-x'])})\n",
        encoding="utf-8",
    )
    arguments = ["run", "labelled.py", "--max-evaluations", "20", "--workers", "1", "--evaluations", "table.csv"]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    with open("table.csv", encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 20 and {row["label"] for row in rows} == {"'=1+1", "'-x"}
    assert all(float(row["fun"]) == -float(row["size"]) and row["'=key"] == 'a,"b"\nä' for row in rows)
    assert CliRunner().invoke(main, [*arguments, "--no-record"]).exit_code == 2
