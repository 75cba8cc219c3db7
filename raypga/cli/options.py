"""The options of `run` and `plan`. They only parse text: the library checks the values."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import click


def parse_number(text: str) -> int | float:
    """Parse an int if possible, so that a long seed keeps every digit. 1e6 and 1_000_000 are both valid."""
    with contextlib.suppress(ValueError):
        return int(text)
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a number.") from None


def parse_number_or_text(text: str) -> int | float | str:
    try:
        return parse_number(text)
    except ValueError:
        return text


def parse_shape(text: str) -> Any:
    dimensions = tuple(map(parse_number, re.split("[xX,]", text)))
    return dimensions if len(dimensions) > 1 else dimensions[0]


def parse_rate(text: str) -> Any:
    """Parse a number, or the arguments of a Cooling."""
    values = tuple(map(parse_number, text.split(":")))
    if len(values) not in (1, 3, 4):
        raise ValueError(f"{text!r} must be a number, or START:END:GENERATIONS for a cooling schedule.")
    return values if len(values) > 1 else values[0]


def parse_resources(text: str) -> Any:
    try:
        if text.lstrip().startswith("{"):
            return json.loads(text)
        return {name.strip(): parse_number(amount) for name, amount in (pair.split("=") for pair in text.split(","))}
    except ValueError:
        raise ValueError(f"{text!r} must look like CPU=4,GPU=1.") from None


class OptionSpec(NamedTuple):
    flag: str
    metavar: str
    help: str
    parse: Callable[[str], Any] = parse_number


def create_text_option(flag: str, metavar: str, help: str) -> OptionSpec:
    return OptionSpec(flag, metavar, help, str)


def create_flag_option(flag: str, help: str) -> OptionSpec:
    return OptionSpec(flag, "", help)


SECTIONS = {
    "Problem": [
        create_text_option(
            "--kind", "KIND", "File format, if it cannot be detected: tsp, csv, qap, maxcut, cnf or knapsack."
        ),
        OptionSpec("--size", "N", "Variables of a built-in problem."),
        OptionSpec("--blocks", "N", "Blocks of the trap."),
        OptionSpec("--order", "N", "Bits in a block of the trap."),
        OptionSpec("--objectives", "N", "Number of values that the fitness returns."),
        OptionSpec(
            "--equality-tolerance", "VALUE", "Max violation of an equality. Default: from the constraint's scale."
        ),
        OptionSpec("--front-size", "N", "The most points returned for several objectives. Default: 200."),
        create_flag_option("--noisy/--no-noisy", "Whether the fitness is random. Default: detected."),
    ],
    "Costs": [
        OptionSpec("--t-f", "SECONDS", "Time of one evaluation."),
        OptionSpec("--t-c", "SECONDS", "Time of one message."),
        OptionSpec("--generations", "N", "Generations until a deme converges."),
    ],
    "Stopping": [
        OptionSpec("--target", "VALUE", "Stop at this value or a better one."),
        OptionSpec("--max-seconds", "SECONDS", "Run time, excluding compilation and Ray's startup."),
        OptionSpec("--max-evaluations", "N", "Calls of the fitness."),
        OptionSpec("--max-generations", "N", "Generations, over all rounds."),
        OptionSpec("--max-epochs", "N", "Epochs, over all rounds."),
        OptionSpec("--patience", "N", "Generations without a better value."),
    ],
    "Algorithm": [
        create_text_option(
            "--algorithm",
            "NAME",
            "A class, such as ga, de, cmaes or basin-hopping; several, as in de,cmaes, alternate.",
        ),
        OptionSpec("--tournament", "N", "Individuals in each tournament."),
        create_text_option("--crossover", "NAME", "one_point, two_point, uniform or another operator for the space."),
        OptionSpec("--crossover-rate", "P", "Probability that a pair is recombined."),
        create_text_option("--mutation", "NAME", "A mutation operator for the space."),
        OptionSpec(
            "--mutation-rate",
            "P",
            "Probability per gene. Cellular also takes a cooling schedule: START:END:GENERATIONS[:STEPS].",
            parse_rate,
        ),
        OptionSpec("--elite", "N", "Number of best individuals that survive unchanged."),
        OptionSpec("--weight", "F", "DE: scale factor of the differences. Default: adaptive."),
        OptionSpec("--step", "FRACTION", "CMA-ES: initial standard deviation, as a fraction of each range."),
        create_flag_option("--diagonal/--no-diagonal", "CMA-ES: learn the scales only."),
        create_flag_option("--categorical/--no-categorical", "CMA-ES: learn a probability for each choice."),
        create_text_option("--solver", "NAME", "Basin hopping: gradient or cmaes."),
    ],
    "Model": [
        create_text_option(
            "--model", "NAME", "islands, master-slave, panmictic or cellular. The options below imply it."
        ),
        OptionSpec("--demes", "N", "Islands: number of demes."),
        OptionSpec("--deme-size", "N[,N...]", "Islands: individuals per deme, or a size for each.", parse_shape),
        create_text_option(
            "--topology", "NAME", "Islands: offsets such as +1+2, ring, full, isolated, torus or hypercube."
        ),
        OptionSpec("--degree", "N", "Islands: neighbours per deme."),
        OptionSpec("--migration-rate", "FRACTION", "Islands: fraction of a deme sent to each neighbour."),
        OptionSpec("--epochs", "N", "Islands: number of epochs."),
        OptionSpec("--epoch", "N|converged", "Islands: generations in an epoch.", parse_number_or_text),
        create_text_option("--emigrants", "random|best", "Islands: which individuals emigrate."),
        create_text_option("--replace", "random|worst", "Islands: which individuals the immigrants replace."),
        OptionSpec("--population", "N", "Master-slave and panmictic: population size."),
        OptionSpec("--parts", "N", "Panmictic and cellular: number of partitions."),
        OptionSpec("--shape", "ROWSxCOLUMNS", "Cellular: the grid.", parse_shape),
        create_flag_option("--elitist/--no-elitist", "Cellular: whether a cell rejects a worse child."),
    ],
    "Quality": [
        OptionSpec("--quality", "FRACTION", "Fraction of the known building blocks to solve."),
        OptionSpec("--confidence", "FRACTION", "Fraction of runs that must reach that quality."),
        create_text_option("--sizing", "search|formulas", "formulas runs r*, delta* and tau*, rounded and clipped."),
    ],
    "Workers": [
        OptionSpec("--workers", "N", "Maximum number of workers. Default: every core."),
        create_text_option(
            "--backend", "auto|inline|ray", "auto moves to Ray when that saves more than its startup time."
        ),
        create_text_option("--address", "ADDRESS", "Address of a Ray cluster, or local."),
        OptionSpec("--resources", "CPU=4,GPU=1", "Resources per worker.", parse_resources),
        OptionSpec("--timeout", "SECONDS", "Time limit for one evaluation."),
        create_text_option("--on-error", "raise|worst", "How to handle an exception in the fitness."),
        create_flag_option("--asynchronous/--no-asynchronous", "Use results as they arrive. Default: without --seed."),
        OptionSpec("--seed", "N", "With the plan, it determines the result. Default: random, and reported."),
    ],
    "Run": [
        create_text_option("--plan", "FILE", "Run this plan: the JSON of a plan or a result, or a saved result."),
        create_text_option("--initial", "FILE", "Start from the genomes in this JSON file."),
        create_text_option(
            "--checkpoint", "FILE", "Save the state here periodically. The same command resumes from it."
        ),
        create_text_option("--working-directory", "DIR", "Run each evaluation in a new subdirectory of this one."),
        create_flag_option("--record/--no-record", "Keep every evaluation. Default: for a costly fitness."),
    ],
    "Output": [
        create_text_option("--out", "FILE", "Write the solution in the problem's standard format, or else as JSON."),
        create_text_option("--save", "FILE", "Write the complete result, for `raypga plot` and Result.load."),
        create_text_option("--evaluations", "FILE", "Write every evaluation as CSV."),
        create_flag_option("--json", "Print the result as JSON, alone on standard output."),
        create_flag_option("--progress/--no-progress", "Show progress on standard error. Default: on."),
        create_flag_option("--quiet", "Print the result only."),
    ],
}


def get_option_name(flag: str) -> str:
    return flag.partition("/")[0].removeprefix("--").replace("-", "_")


def get_option_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def get_option_names(*sections: str) -> list[str]:
    return [get_option_name(spec.flag) for section in sections for spec in SECTIONS[section]]


def drop_unset_options(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def add_options(*sections: str) -> Callable[[Any], Any]:
    """Return a decorator that adds the options of `sections` to a command."""

    def decorate_command(command: Any) -> Any:
        for spec in reversed([spec for section in sections for spec in SECTIONS[section]]):
            click_keywords: dict[str, Any] = {"type": spec.parse, "metavar": spec.metavar}
            if not spec.metavar:
                click_keywords = {"default": None} if "/" in spec.flag else {"is_flag": True}
            command = click.option(spec.flag, help=spec.help, **click_keywords)(command)
        return command

    return decorate_command


class SectionedCommand(click.Command):
    """A command whose help lists the options by section."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        section_by_name = {name: section for section in SECTIONS for name in get_option_names(section)}
        rows: dict[str, list[tuple[str, str]]] = {}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (row := option.get_help_record(ctx)):
                rows.setdefault(section_by_name.get(str(option.name), "Output"), []).append(row)
        for section, records in rows.items():
            with formatter.section(section):
                formatter.write_dl(records)
