"""The cheapest pressure vessel that holds 750 cubic feet: a constrained design with integers and reals.

The problem is Sandgren's (1990). Its minimum cost is 6,059.71.
"""

from math import pi

import raypga

THICKNESS_STEP = 1 / 16  # Steel comes in multiples of this thickness. All lengths are in inches.

space = {
    "shell": raypga.Integer(1, 99),
    "head": raypga.Integer(1, 99),
    "radius": raypga.Real(10, 200),
    "length": raypga.Real(10, 200),
}


def compute_cost(x):
    shell, head, radius, length = x["shell"] * THICKNESS_STEP, x["head"] * THICKNESS_STEP, x["radius"], x["length"]
    material = 0.6224 * shell * radius * length + 1.7781 * head * radius**2
    welding = shell**2 * (3.1661 * length + 19.84 * radius)
    return material + welding


def compute_constraints(x):
    """Return values that are all at most 0 for a feasible design."""
    volume = pi * x["radius"] ** 2 * (x["length"] + 4 / 3 * x["radius"])
    return [
        0.0193 * x["radius"] - x["shell"] * THICKNESS_STEP,
        0.00954 * x["radius"] - x["head"] * THICKNESS_STEP,
        1 - volume / (750 * 12**3),
    ]


result = raypga.minimize(compute_cost, space, constraints=compute_constraints, seed=1, max_evaluations=10_000)

print(result)
