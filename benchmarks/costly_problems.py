"""The problems of costly.py: BBOB, the calibration of a rainfall-runoff model, and a scikit-learn tuning task."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import ioh
import numba
import numpy as np
import sklearn
from sklearn.datasets import make_friedman1
from sklearn.feature_selection import f_regression
from sklearn.preprocessing import MinMaxScaler, QuantileTransformer, StandardScaler
from sklearn.svm import SVR


class Variable(NamedTuple):
    low: float
    high: float
    kind: str = "real"  # Or "integer", or "categorical": an index from 0 to `high`.


class Problem(NamedTuple):
    name: str  # Identifies the function in the cache of traces.
    variables: list[Variable]
    function: Callable[[np.ndarray], float]
    seed: int  # Of the durations and of every solver.


def create_bbob_problem(function_id, instance, size):
    """Return a problem whose value is the distance to the optimal value."""
    function = ioh.get_problem(function_id, instance, size)
    return Problem(
        f"bbob-f{function_id}-i{instance}-d{size}",
        [Variable(-5.0, 5.0)] * size,
        lambda x: function(x) - function.optimum.y,
        100 * instance + function_id,
    )


RUNOFF_BOUNDS = {
    "snow_temperature": (-3.0, 3.0),
    "melt_factor": (0.5, 8.0),
    "soil_capacity": (50.0, 600.0),
    "recharge_exponent": (1.0, 6.0),
    "evaporation_threshold": (0.3, 1.0),
    "percolation": (0.0, 5.0),
    "overflow_level": (0.0, 70.0),
    "overflow_rate": (0.05, 0.6),
    "upper_rate": (0.01, 0.35),
    "lower_rate": (0.001, 0.1),
}
WARM_UP_DAYS = 365


@numba.njit
def simulate_runoff(parameters, precipitation, temperature):
    """Return the daily discharge of a model of the HBV type: snow, soil moisture and two linear reservoirs."""
    snow_temperature, melt_factor, soil_capacity, recharge_exponent, evaporation_threshold = parameters[:5]
    percolation, overflow_level, overflow_rate, upper_rate, lower_rate = parameters[5:]
    snow, soil, upper, lower = 0.0, soil_capacity / 2, 0.0, 0.0
    discharge = np.empty(len(precipitation))
    for day in range(len(precipitation)):
        if temperature[day] < snow_temperature:
            snow, water = snow + precipitation[day], 0.0
        else:
            melt = min(snow, melt_factor * (temperature[day] - snow_temperature))
            snow, water = snow - melt, precipitation[day] + melt
        recharge = water * min(1.0, soil / soil_capacity) ** recharge_exponent
        soil += water - recharge
        soil -= 0.18 * max(temperature[day], 0.0) * min(1.0, soil / (evaporation_threshold * soil_capacity))
        seepage = min(upper + recharge, percolation)
        upper, lower = upper + recharge - seepage, lower + seepage
        fast_flow = overflow_rate * max(upper - overflow_level, 0.0) + upper_rate * upper
        discharge[day] = fast_flow + lower_rate * lower
        upper, lower = upper - fast_flow, lower * (1 - lower_rate)
    return discharge[WARM_UP_DAYS:]


def create_calibration_problem(instance):
    """Fit three years of discharge from random parameters. The value is 1 - NSE, which is 0 at the optimum."""
    generator = np.random.default_rng(instance)
    days = np.arange(WARM_UP_DAYS + 3 * 365)
    precipitation = generator.gamma(0.7, 10.0, len(days)) * (generator.random(len(days)) < 0.4)
    temperature = 7 - 11 * np.cos(2 * np.pi * days / 365) + generator.normal(0, 3, len(days))
    low, high = np.transpose(list(RUNOFF_BOUNDS.values()))
    observed = simulate_runoff(low + (high - low) * generator.uniform(0.05, 0.95, len(low)), precipitation, temperature)
    variance = observed.var()
    return Problem(
        f"runoff-i{instance}",
        [Variable(*bounds) for bounds in RUNOFF_BOUNDS.values()],
        lambda x: np.mean((simulate_runoff(x, precipitation, temperature) - observed) ** 2) / variance,
        instance,
    )


SVR_KERNELS = ("poly", "rbf", "sigmoid")
SCALERS = (StandardScaler, MinMaxScaler, functools.partial(QuantileTransformer, n_quantiles=20))
TRAINING_ROW_COUNT = 100


def create_tuning_problem(instance):
    """Tune scaling, feature selection and an SVR on Friedman's first problem. The value is 1 - R² on held-out rows."""
    features, target = make_friedman1(250, 15, noise=0.5, random_state=instance)
    target = (target - target.mean()) / target.std()
    training, validation = slice(TRAINING_ROW_COUNT), slice(TRAINING_ROW_COUNT, None)
    features = features[:, np.argsort(-f_regression(features[training], target[training])[0])]
    scaled_features = [scaler().fit(features[training]).transform(features) for scaler in SCALERS]

    def compute_validation_error(x):
        log_c, log_gamma, log_epsilon, coef0, degree, feature_count, kernel, scaler = x
        model = SVR(
            kernel=SVR_KERNELS[int(kernel)],
            C=10**log_c,
            gamma=10**log_gamma,
            epsilon=10**log_epsilon,
            coef0=coef0,
            degree=int(degree),
            max_iter=2000,
        )
        selected = scaled_features[int(scaler)][:, : int(feature_count)]
        with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
            prediction = model.fit(selected[training], target[training]).predict(selected[validation])
        return np.mean((prediction - target[validation]) ** 2) / target[validation].var()

    variables = [Variable(-2.0, 3.0), Variable(-4.0, 1.0), Variable(-3.0, 0.0), Variable(0.0, 3.0)]
    variables += [Variable(2, 5, "integer"), Variable(1, 15, "integer")]
    variables += [Variable(0, len(choices) - 1, "categorical") for choices in (SVR_KERNELS, SCALERS)]
    return Problem(f"svr-i{instance}", variables, compute_validation_error, instance)
