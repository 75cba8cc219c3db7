"""Trade a two-bar truss's volume against its stress, and draw the front in truss.png. Needs matplotlib."""

import numpy as np

import raypga

# The bars' cross-sections in square metres, and how far below their anchors the 100 kN load hangs.
space = raypga.Real(low=[1e-5, 1e-5, 1.0], high=[0.01, 0.01, 3.0])


def compute_volume_and_stress(x):
    first_area, second_area, depth = x
    first_length, second_length = np.hypot(4, depth), np.hypot(1, depth)
    stress = max(20 * first_length / (depth * first_area), 80 * second_length / (depth * second_area))
    return first_area * first_length + second_area * second_length, stress / 1000


def compute_excess_stress(x):
    return compute_volume_and_stress(x)[1] - 100


result = raypga.minimize(
    compute_volume_and_stress, space, objectives=2, constraints=compute_excess_stress, seed=1, max_evaluations=20_000
)

print(result)
for row in np.argsort(result.fun[:, 0])[:: max(1, len(result.fun) // 6)]:
    print(f"{result.fun[row, 0]:.4f} m3 at {result.fun[row, 1]:5.1f} MPa: {result.x[row].round(4)}")
result.plot(path="truss.png")
