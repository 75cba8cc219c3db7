"""Refit the scheduler's coefficients, on other instances and seeds than numeric.py reports.

Each coefficient in turn is tried at a third and at three times its value, and the best of the three stays. The score is
the mean fraction of 51 targets reached. A pass takes about a quarter of an hour on one core. Names select coefficients.
"""

import math

import numpy as np
from harness import parse_options, print_table
from numeric import BBOB_TARGETS, get_error, get_trace

from raypga.algorithms.local.config import BUDGET_WEIGHTS, LEADER_FACTORS
from raypga.planning import parameters

# The table and the key of each coefficient, by name.
COEFFICIENTS = {key: (BUDGET_WEIGHTS, key) for key in BUDGET_WEIGHTS}
COEFFICIENTS |= {f"{key} as leader": (LEADER_FACTORS, key) for key in LEADER_FACTORS}
COEFFICIENTS |= {key: (vars(parameters), key) for key in ("CREDIT_WEIGHT", "NEXT_ROUND_FRACTION")}
MIN_SCORE_GAIN = 0.01  # Less is within the spread between seeds.
# A problem's key, the budget, and the factor that scales BBOB's targets to it.
TRAINING_RUNS = [
    *((("bbob", function, 5, 1), 500, 1.0) for function in range(2, 25, 3)),
    *((("bbob", function, 10, 2), 10_000, 1.0) for function in range(1, 25, 2)),
    *((("cec", 2014, function, 10), 10_000, 100.0) for function in range(3, 31, 3)),
    *((("cec2006", function, True), 5_000, 100.0) for function in (1, 8, 13, 23)),
    (("cluster", 13), 100_000, 1.0),
    (("trajectory", "Cassini1"), 20_000, 1e4),
    *((("bbob", function, 5, 3), 25_000, 1.0) for function in (4, 15, 18, 22)),
]


def compute_score(runs):
    errors = [get_error(get_trace("raypga", key, budget, -math.inf, 1)) / scale for key, budget, scale in runs]
    return float(np.mean(np.array(errors)[:, None] <= BBOB_TARGETS))


def fit_coefficients(names, runs):
    best_score = compute_score(runs)
    for name in names:
        table, key = COEFFICIENTS[name]
        initial_value, scores = table[key], {table[key]: best_score}
        for table[key] in (initial_value / 3, initial_value * 3):
            scores[table[key]] = compute_score(runs)
        table[key] = max(scores, key=lambda value: scores[value] + MIN_SCORE_GAIN * (value == initial_value))
        best_score = scores[table[key]]
        yield name, initial_value, *scores.values(), table[key]


if __name__ == "__main__":
    options = parse_options(__doc__, COEFFICIENTS)
    header = ["coefficient", "value", "its score", "score at a third", "score at three times", "fitted value"]
    print_table("Scheduler", header, fit_coefficients(options.names, TRAINING_RUNS[:: 8 if options.quick else 1]))
