"""Define a particle swarm in plain Python, and run it on two islands beside differential evolution."""

import numpy as np

import raypga


class ParticleSwarm(raypga.CustomAlgorithm):
    """Global-best PSO with the constriction coefficients of Clerc and Kennedy (2002)."""

    def __init__(self, inertia=0.73, attraction=1.5):
        self.inertia, self.attraction = inertia, attraction

    def initialize(self, xs, values):
        self.positions, self.velocities = xs, np.zeros_like(xs)
        self.best_positions, self.best_values = xs.copy(), values

    def ask(self):
        global_best = self.best_positions[self.best_values.argmin()]
        personal_weights, global_weights = self.attraction * self.rng.random((2, *self.positions.shape))
        self.velocities *= self.inertia
        self.velocities += personal_weights * (self.best_positions - self.positions)
        self.velocities += global_weights * (global_best - self.positions)
        return np.clip(self.positions + self.velocities, *self.bounds)

    def tell(self, xs, values):
        self.positions, is_improved = xs, values < self.best_values
        self.best_positions[is_improved], self.best_values[is_improved] = xs[is_improved], values[is_improved]

    def insert_immigrants(self, xs, values):
        worst_rows = np.argsort(self.best_values)[-len(xs) :]
        self.best_positions[worst_rows], self.best_values[worst_rows] = xs, values


def compute_rastrigin(x):
    return np.sum(x**2 + 10 - 10 * np.cos(2 * np.pi * x))


if __name__ == "__main__":
    result = raypga.minimize(
        compute_rastrigin,
        raypga.Real(-5.12, 5.12, size=5),
        algorithm=[ParticleSwarm(), raypga.DE()],
        model=raypga.Islands(demes=4, deme_size=30, topology="ring", migration_rate=0.1, epoch=20),
        seed=1,
        max_evaluations=30_000,
    )
    print(result)
