"""The `raypga` command. Slow imports are deferred until a subcommand runs, so that --help is fast."""

from __future__ import annotations

import contextlib
import sys
import time
from typing import Any

import click

import raypga
from raypga.cli import options, output
from raypga.cli.error_handling import EXIT_INTERRUPTED, ErrorHandlingGroup
from raypga.cli.keywords import convert_options
from raypga.cli.problem_loader import load_problem
from raypga.cli.signals import defer_sigterm
from raypga.errors import EvaluationError, UsageError
from raypga.validation import check_choice

_FOLLOW_SECONDS = 1.0


@click.group(cls=ErrorHandlingGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(raypga.__version__, prog_name="raypga")
def main() -> None:
    """A parallel genetic algorithm that sizes itself."""


@main.command(cls=options.SectionedCommand)
@click.argument("problem")
@options.add_options("Problem", "Stopping", "Algorithm", "Model", "Quality", "Workers", "Run", "Output")
def run(
    problem: str,
    out: str | None,
    save: str | None,
    evaluations: str | None,
    json: bool,
    quiet: bool,
    **user_options: Any,
) -> None:
    """Solve PROBLEM, and print the plan and the result.

    PROBLEM is an instance file (TSPLIB, QAPLIB, Gset, DIMACS CNF, knapsack or a CSV of coordinates), a
    built-in problem such as trap or rastrigin, or FILE.py:NAME where NAME is a raypga.Problem.

    \b
      raypga run trap --blocks 20 --order 4 --target 80
      raypga run berlin52.tsp --max-seconds 5 --out berlin52.tour
      raypga run model.py:problem --workers 16 --checkpoint run.ckpt --json
    """
    input_paths = {"PROBLEM": problem, "--plan": user_options["plan"], "--initial": user_options["initial"]}
    output_paths = {
        "--out": out,
        "--save": save,
        "--evaluations": evaluations,
        "--checkpoint": user_options["checkpoint"],
    }
    output.check_paths(input_paths, output_paths)
    user_options = options.drop_unset_options(user_options)
    if evaluations and not user_options.setdefault("record", True):
        raise UsageError("--evaluations writes the record that --no-record turns off. Omit one of them.")
    with output.Console(json, quiet) as console, contextlib.ExitStack() as stack:
        loaded_problem = load_problem(problem, user_options)
        keywords = convert_options(loaded_problem, {"progress": not quiet} | user_options)
        stack.enter_context(defer_sigterm())
        try:
            result = raypga.solve(loaded_problem, **keywords)
        except EvaluationError as error:
            if save and error.result is not None:
                output.save_result(error.result, save)
            if evaluations and error.result is not None:
                output.write_evaluations(error.result, evaluations)
            raise
        with contextlib.ExitStack() as output_stack:  # Each output is written even if another fails.
            output_stack.callback(console.print_output, result)
            if save:
                output_stack.callback(output.save_result, result, save)
            if evaluations:
                output_stack.callback(output.write_evaluations, result, evaluations)
            if out:
                output_stack.callback(output.write_solution, loaded_problem, result.x, out)
    if result.stop == "interrupted":
        sys.exit(EXIT_INTERRUPTED)


@main.command(cls=options.SectionedCommand)
@click.argument("problem")
@options.add_options("Problem", "Costs", "Stopping", "Algorithm", "Model", "Quality", "Workers")
@click.option("--json", is_flag=True, help="Print the plan as JSON, for `raypga run --plan`.")
def plan(problem: str, json: bool, **user_options: Any) -> None:
    """Show how PROBLEM would be run, and the predicted speed-up from more workers.

    PROBLEM is as for `raypga run`. Its fitness is timed on a few genomes, unless --t-f is given.

    \b
      raypga plan trap --quality 0.8 --confidence 0.9 --workers 64
      raypga plan model.py:problem --t-f 0.02 --t-c 0.001 --workers 512
    """
    user_options = options.drop_unset_options(user_options)
    with output.Console(json, quiet=True) as console:
        loaded_problem = load_problem(problem, user_options)
        console.print_output(raypga.plan(loaded_problem, **convert_options(loaded_problem, user_options)))


@main.command()
@click.argument("result")
@click.argument("kinds", nargs=-1)
@click.option("--out", "-o", metavar="FILE", help="A .png, .svg or .pdf file. Default: RESULT.png.")
def plot(result: str, kinds: tuple[str, ...], out: str | None) -> None:
    """Draw a RESULT that `raypga run --save` or Result.save wrote, or a checkpoint.

    KINDS are any of convergence, time, topology, front, tour, grid, timeline, variables and importance.
    Default: all that apply.
    """
    out = out or f"{result}.png"
    output.check_paths({"RESULT": result}, {"--out": out})
    raypga.Result.load(result).plot(*kinds, path=out)
    click.echo(f"Wrote {out}")


@main.command(name="status")
@click.argument("path")
@click.option("--follow", is_flag=True, help="Print each change until the run ends, or until Ctrl-C.")
def print_status(path: str, follow: bool) -> None:
    """Print the best so far, the progress, the utilization and the failures of the checkpoint at PATH."""
    previous_state = None
    while True:
        start_time, result = time.monotonic(), raypga.Result.load(path)
        if (result.nfev, result.stop) != previous_state:
            click.echo("\n" * (previous_state is not None) + str(result))
        if not follow or result.stop:
            return
        previous_state = (result.nfev, result.stop)
        time.sleep(max(_FOLLOW_SECONDS, 10 * (time.monotonic() - start_time)))  # A long journal takes time to read.


@main.command(name="report")
@click.argument("path")
@click.option("--out", "-o", metavar="FILE", help="Default: PATH.html.")
def write_report(path: str, out: str | None) -> None:
    """Write one self-contained HTML page on the checkpoint or saved result at PATH."""
    from raypga import files
    from raypga.reporting.report import render_report

    out = out or f"{path}.html"
    output.check_paths({"PATH": path, "its journal": f"{path}.journal"}, {"--out": out})
    files.write_atomically(out, [render_report(raypga.Result.load(path)).encode(errors="backslashreplace")])
    click.echo(f"Wrote {out}")


@main.command()
@click.argument("names", nargs=-1)
@click.option("--out", "-o", metavar="DIR", default="figures", show_default=True, help="The output directory.")
@click.option("--runs", type=options.parse_number, metavar="N", default=100, show_default=True, help="Runs per point.")
@click.option("--list", "should_list", is_flag=True, help="List the experiments' names.")
def reproduce(names: tuple[str, ...], out: str, runs: int, should_list: bool) -> None:
    """Repeat and draw the papers' experiments: those in NAMES, or all."""
    import raypga.reproduce as experiments

    if should_list:
        click.echo("\n".join(experiments.NAMES))
        return
    for name in names:
        check_choice("experiment", name, experiments.NAMES)
    output_directory = output.create_output_directory(out)
    for name in dict.fromkeys(names or experiments.NAMES):
        click.echo(f"Wrote {' and '.join(map(str, experiments.reproduce(name, output_directory, runs=runs)))}")
