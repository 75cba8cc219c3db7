"""The sampler for Optuna beside TPE, and the search for scikit-learn beside `RandomizedSearchCV`.

The tasks are small models on scikit-learn's own data sets. Each loss is 1 minus the score on a held-out half.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Before NumPy loads.

import statistics
import time
import warnings

import numpy as np
import optuna
from harness import print_table, run_benchmarks
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from scipy import stats
from sklearn import datasets
from sklearn.base import clone
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import ElasticNet, SGDRegressor
from sklearn.model_selection import RandomizedSearchCV, ShuffleSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import scale
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeRegressor

from raypga.interop import EvolutionarySearchCV, OptunaSampler

SPLITTER = ShuffleSplit(1, test_size=0.5, random_state=0)


def create_log_range(low, high):
    return FloatDistribution(low, high, log=True)


def create_tasks():
    """Return each task's estimator, space and data."""
    diabetes = tuple(map(scale, datasets.load_diabetes(return_X_y=True)))
    friedman = tuple(map(scale, datasets.make_friedman1(300, noise=1, random_state=0)))
    digits, cancer = datasets.load_digits(return_X_y=True), datasets.load_breast_cancer(return_X_y=True)
    kernel = {"gamma": create_log_range(1e-5, 10), "kernel": CategoricalDistribution(["rbf", "sigmoid", "poly"])}
    support = kernel | {"C": create_log_range(1e-3, 1e3), "coef0": FloatDistribution(-1, 1)}
    tree = {
        "max_depth": IntDistribution(1, 16),
        "min_samples_leaf": IntDistribution(1, 40),
        "max_features": FloatDistribution(0.1, 1),
        "ccp_alpha": create_log_range(1e-5, 0.1),
    }
    neighbours = {
        "n_neighbors": IntDistribution(1, 80),
        "weights": CategoricalDistribution(["uniform", "distance"]),
        "metric": CategoricalDistribution(["euclidean", "manhattan", "chebyshev"]),
    }
    penalty = {"alpha": create_log_range(1e-6, 10), "l1_ratio": FloatDistribution(0.01, 1)}
    descent = penalty | {
        "eta0": create_log_range(1e-5, 0.1),
        "power_t": FloatDistribution(0, 1),
        "loss": CategoricalDistribution(["squared_error", "huber", "epsilon_insensitive"]),
    }
    return {
        "SVC, digits": (SVC(max_iter=2000), support, (digits[0][:400] / 16, digits[1][:400])),
        "SVC, cancer": (SVC(max_iter=2000), support, (scale(cancer[0]), cancer[1])),
        "SVR, Friedman": (SVR(max_iter=2000), support | {"epsilon": create_log_range(1e-3, 1)}, friedman),
        "Kernel ridge, Friedman": (KernelRidge(), kernel | {"alpha": create_log_range(1e-6, 100)}, friedman),
        "Tree, diabetes": (DecisionTreeRegressor(random_state=0), tree, diabetes),
        "Neighbours, Friedman": (KNeighborsRegressor(algorithm="brute"), neighbours, friedman),
        "Elastic net, diabetes": (ElasticNet(max_iter=200), penalty, diabetes),
        "SGD, diabetes": (SGDRegressor(penalty="elasticnet", max_iter=20, random_state=0), descent, diabetes),
    }


def run_study(sampler, estimator, space, data, trial_count):
    """Return the lowest loss after each trial."""
    (train, test), (features, targets) = next(SPLITTER.split(data[0])), data

    def compute_loss(trial):
        model = clone(estimator).set_params(**{name: trial._suggest(name, item) for name, item in space.items()})
        return 1 - model.fit(features[train], targets[train]).score(features[test], targets[test])

    study = optuna.create_study(sampler=sampler)
    study.optimize(compute_loss, trial_count, catch=ValueError)
    return np.fmin.accumulate([np.nan if trial.value is None else trial.value for trial in study.trials])


def compare_medians(own_losses, peer_losses):
    """Return both medians, and whether raypga's is at most 0.1% above the peer's."""
    own, peer = float(statistics.median(own_losses)), float(statistics.median(peer_losses))
    return [f"{own:.4f}", f"{peer:.4f}", own <= 1.001 * peer]


def benchmark_optuna(is_quick: bool) -> None:
    counts, seeds = ((10, 20), range(1)) if is_quick else ((50, 200), range(5))

    def generate_rows():
        for name, task in create_tasks().items():
            own, peer = (
                np.array([run_study(sampler_class(seed=seed), *task, counts[-1]) for seed in seeds])
                for sampler_class in (OptunaSampler, optuna.samplers.TPESampler)
            )
            yield [name, *(cell for count in counts for cell in compare_medians(own[:, count - 1], peer[:, count - 1]))]

    header = [f"{name}, {count} trials" for count in counts for name in ("raypga", "TPE", "Level")]
    print_table("Median loss", ["Task", *header], generate_rows())


def benchmark_trial_time(is_quick: bool) -> None:
    def compute_loss(trial):
        xs = np.array([trial.suggest_float(f"x{index}", -5, 5) for index in range(6)])
        return (xs**2 - np.cos(3 * xs)).sum() + trial.suggest_int("n", 0, 9) + trial.suggest_categorical("c", [0, 1, 2])

    def measure_milliseconds(sampler):
        study = optuna.create_study(sampler=sampler)
        study.optimize(compute_loss, 50 if is_quick else 900)
        start_time = time.process_time()
        study.optimize(compute_loss, 100)
        return 10 * (time.process_time() - start_time)

    row = [measure_milliseconds(sampler) for sampler in (OptunaSampler(seed=0), optuna.samplers.TPESampler(seed=0))]
    print_table("CPU milliseconds for each of the trials 901 to 1,000, 8 parameters", ["raypga", "TPE"], [row])


def convert_distribution(distribution):
    if isinstance(distribution, CategoricalDistribution):
        return list(distribution.choices)
    low, high = distribution.low, distribution.high
    if isinstance(distribution, IntDistribution):
        return stats.randint(low, high + 1)
    return stats.loguniform(low, high) if distribution.log else stats.uniform(low, high - low)


def benchmark_sklearn(is_quick: bool) -> None:
    def compute_losses(search_class, estimator, space, data):
        space = {name: convert_distribution(item) for name, item in space.items()}
        options = {"n_iter": 10 if is_quick else 50, "cv": SPLITTER, "refit": False}
        seeds = range(1 if is_quick else 5)
        return [1 - search_class(estimator, space, random_state=s, **options).fit(*data).best_score_ for s in seeds]

    classes = (EvolutionarySearchCV, RandomizedSearchCV)
    rows = (
        [name, *compare_medians(*(compute_losses(item, *task) for item in classes))]
        for name, task in create_tasks().items()
    )
    print_table("Median loss at n_iter=50", ["Task", "raypga", "RandomizedSearchCV", "Level"], rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    run_benchmarks(__doc__, benchmark_optuna, benchmark_trial_time, benchmark_sklearn)
