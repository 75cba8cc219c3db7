"""An example of a user module. raypga sends it to the workers because the fitness is defined here."""

import numpy as np


def compute_vibration(stiffness: np.ndarray, step_count: int = 400, dt: float = 0.05) -> float:
    """Return the penalized mean squared displacement of the free end of a mass-spring chain with a driven end."""
    position, velocity = np.zeros(len(stiffness) + 1), np.zeros(len(stiffness))
    squared_displacement = 0.0
    for step in range(step_count):
        position[0] = (step // 20) % 2 - 0.5
        tension = stiffness * np.diff(position)
        velocity += dt * (np.diff(tension, append=0.0) - 0.1 * velocity)
        position[1:] += dt * velocity
        squared_displacement += position[-1] ** 2
    return float(squared_displacement / step_count + 0.01 * np.sum(1 / stiffness))
