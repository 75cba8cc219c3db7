"""Write torus.txt: max-cut in Gset's format, on a 20 by 20 torus with random weights of 1 and -1."""

from pathlib import Path

import numpy as np

SIDE = 20

vertices = np.arange(1, SIDE * SIDE + 1).reshape(SIDE, SIDE)
tails = np.tile(vertices.ravel(), 2)
heads = np.concatenate([np.roll(vertices, -1, axis).ravel() for axis in (0, 1)])
weights = np.random.RandomState(1).choice([-1, 1], len(tails))  # This generator's stream never changes.
np.savetxt(
    Path(__file__).with_name("torus.txt"),
    np.column_stack([tails, heads, weights]),
    fmt="%d",
    header=f"{vertices.size} {len(tails)}",
    comments="",
)
