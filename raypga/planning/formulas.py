"""The closed-form optima of Cantu-Paz & Goldberg for a round, and the limits that move a plan away from them."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from raypga import theory
from raypga.models.islands import Islands
from raypga.planning.configurations import ParallelConfig
from raypga.planning.plan import Costs
from raypga.planning.requirements import RoundRequirements

_MAX_ITERATIONS = 8


class AnalyticOptima(NamedTuple):
    """r*, delta*, tau* and W*, from Eq 23, 19, 20 and 2."""

    deme_count: float
    degree: float
    epoch_count: float
    worker_count: float

    def round_and_clip(self, max_workers: int, user_model: Islands | None = None) -> tuple[int, int, int]:
        """Return the nearest deme count, degree and epoch count that can run. Those of `user_model` take precedence."""
        model = user_model or Islands()
        deme_count = model.demes or max((model.degree or 0) + 1, min(round(self.deme_count), max_workers))
        degree = min(max(1, round(self.degree)), deme_count - 1)
        if model.topology is not None or model.degree is not None:
            degree = replace(model, demes=deme_count).in_degree if deme_count > 1 else 0
        elif model.migration_rate:
            degree = min(degree, max(1, int(1 / model.migration_rate + 1e-9) - 1))
        max_epochs = math.ceil(theory.max_epochs(demes=deme_count, degree=degree))
        return deme_count, degree, model.epochs or min(max(2, round(self.epoch_count)), max_epochs)

    def to_dict(self) -> dict[str, float]:
        return dict(zip(("r*", "delta*", "tau*", "W*"), self, strict=True))


def compute_analytic_optima(requirements: RoundRequirements, max_workers: int, costs: Costs) -> AnalyticOptima:
    """Each equation takes another's result, so iterate to a fixed point of the rounded and clipped values.

    Eq 23 needs a degree of at least 2, and Eq 19 at least 2 epochs.
    """
    g, n = requirements.workload.generation_count, requirements.population_size
    symbols = {"g": g, "t_f": requirements.workload.estimate_seconds(costs) / g, "t_c": costs.t_c}
    worker_count = theory.optimal_processors(n=n, t_f=costs.t_f, t_c=costs.t_c, kappa=1)
    arguments = (2, 2)
    for _ in range(_MAX_ITERATIONS):
        degree, epoch_count = arguments
        optima = AnalyticOptima(
            theory.optimal_demes(n=n, degree=degree, **symbols),
            theory.optimal_degree(n0=n, epochs=epoch_count, **symbols),
            theory.optimal_epochs(n0=n, degree=degree, exact=False, **symbols),
            worker_count,
        )
        if optima.deme_count < 1.5:
            break
        _, next_degree, next_epoch_count = optima.round_and_clip(max_workers)
        if (arguments := (max(2, next_degree), max(2, next_epoch_count))) == (degree, epoch_count):
            break
    return optima


def create_formula_model(optima: AnalyticOptima, max_workers: int, user_model: Islands | None) -> Islands:
    """Return the papers' islands at the rounded and clipped optima, with the arguments of `user_model` kept."""
    model = user_model or Islands()
    deme_count, degree, epoch_count = optima.round_and_clip(max_workers, model)
    if deme_count == 1:
        return replace(model, demes=1, topology=None, degree=None)
    if model.deme_size and model.topology is None and model.degree is None:
        degree = min(degree, model.min_deme_size - 1)
    if model.epoch not in (None, "converged"):  # Eq 20 counts epochs that last until convergence.
        return replace(model, demes=deme_count, degree=degree)
    return replace(model, demes=deme_count, degree=degree, epochs=epoch_count, epoch="converged")


def describe_limits(
    optima: AnalyticOptima, config: ParallelConfig, max_workers: int, user_model: object, is_stream: bool
) -> str:
    """Name, for each of r, delta and tau, the limit that separates `config` from the formula."""
    deme_count, degree, epoch_count = config.deme_count, config.degree, config.epoch_count
    given = user_model if isinstance(user_model, Islands) else Islands()

    def describe_value(symbol: str, value: int, optimum: float, *limits: tuple[object, str]) -> str:
        limits = ((value == round(optimum), "the formula"), *limits, (True, "predicted to be faster"))
        return f"{symbol} = {value} ({next(reason for applies, reason in limits if applies)})"

    deme_text = describe_value(
        "r",
        deme_count,
        optima.deme_count,
        (given.demes or (user_model is not None and user_model is not given), "set by the model"),
        (deme_count == max_workers < optima.deme_count, "the worker count"),
        (deme_count == 1 > optima.deme_count, "the minimum"),
        (is_stream, "a stream has one deme"),
    )
    has_one_deme = (deme_count == 1, "one deme")
    degree_text = describe_value(
        "delta",
        degree,
        optima.degree,
        has_one_deme,
        (given.degree is not None or given.topology is not None, "set by the model"),
        (degree == deme_count - 1 < optima.degree, "at most r - 1"),
        (degree == 1 > optima.degree, "the minimum"),
        (config.is_cooperative, "one migrant reaches every deme"),
    )
    epoch_text = describe_value(
        "tau",
        epoch_count,
        optima.epoch_count,
        has_one_deme,
        (given.epochs, "set by the model"),
        (degree == 0, "no migration"),
        (config.epoch_length != "converged", "epochs end before convergence"),
        (optima.epoch_count > epoch_count >= theory.max_epochs(demes=deme_count, degree=degree), "Eq 22's maximum"),
        (epoch_count == 2 > optima.epoch_count, "the minimum"),
    )
    return f"{deme_text}, {degree_text}, {epoch_text}"
