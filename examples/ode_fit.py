"""Fit the four rates of a predator-prey model to noisy counts. With numba, the whole search is compiled."""

import numba
import numpy as np

import raypga

YEAR_COUNT, STEPS_PER_YEAR = 20, 10


@numba.njit
def compute_derivatives(rates, prey, predators):
    """Lotka-Volterra, for the logarithms of the two populations."""
    birth, predation, growth, death = rates
    return birth - predation * np.exp(predators), growth * np.exp(prey) - death


@numba.njit
def simulate_populations(rates):
    log_counts = np.empty((YEAR_COUNT, 2))
    prey, predators, dt = np.log(30.0), np.log(4.0), 1 / STEPS_PER_YEAR
    for year in range(YEAR_COUNT):
        for _ in range(STEPS_PER_YEAR):  # The midpoint rule.
            a, b = compute_derivatives(rates, prey, predators)
            a, b = compute_derivatives(rates, prey + a * dt / 2, predators + b * dt / 2)
            prey, predators = prey + a * dt, predators + b * dt
        log_counts[year, 0], log_counts[year, 1] = prey, predators
    return log_counts


@numba.njit
def compute_squared_error(rates, observed):
    # A diverging simulation returns NaN, which ranks worst.
    return ((simulate_populations(rates) - observed) ** 2).mean()


true_rates = np.array([0.55, 0.028, 0.024, 0.8])
observed = simulate_populations(true_rates) + np.random.default_rng(0).normal(0, 0.05, (YEAR_COUNT, 2))

space = raypga.Real(low=[0.1, 0.001, 0.001, 0.1], high=[3, 0.3, 0.3, 3], log=True)
result = raypga.minimize(compute_squared_error, space, args=(observed,), seed=1, max_evaluations=50_000)

print(result)
print("fitted", result.x.round(3), "true", true_rates)
