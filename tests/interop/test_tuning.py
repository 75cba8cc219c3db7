"""The sampler for Optuna and the search for scikit-learn. tests/backends/ray/test_tune.py covers Ray Tune."""

import pickle
import warnings

import numpy as np
import optuna
import pytest
from scipy import stats
from sklearn.base import clone
from sklearn.datasets import make_regression
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, RandomizedSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import raypga
from raypga.interop import EvolutionarySearchCV, OptunaSampler

optuna.logging.set_verbosity(optuna.logging.ERROR)


def compute_loss(trial):
    rate, depth = trial.suggest_float("rate", 1e-5, 1, log=True), trial.suggest_int("depth", 2, 20, step=2)
    return (np.log10(rate) + 3) ** 2 + abs(depth - 8) + (trial.suggest_categorical("unit", ["relu", None]) is None)


def run_study(objective, trial_count, seed=1, **keywords):
    study = optuna.create_study(sampler=OptunaSampler(seed=seed), **keywords)
    study.optimize(objective, trial_count, catch=ArithmeticError)
    return study


def test_sampler_converges_and_repeats():
    first, second = (run_study(compute_loss, 60) for _ in range(2))
    assert first.best_value < 1e-3 and [trial.params for trial in first.trials] == [t.params for t in second.trials]


def test_sampler_avoids_failed_and_pruned_trials():
    def compute_gain(trial):
        x = trial.suggest_float("x", -5, 5)
        trial.report(x, 0)
        if x > 1:
            raise ArithmeticError if x > 3 else optuna.TrialPruned
        return -((x + 1) ** 2)

    study = run_study(compute_gain, 40, direction="maximize")
    assert study.best_value > -1e-3 and sum(trial.params["x"] > 1 for trial in study.trials) < 16


def test_sampler_follows_conditional_and_changing_spaces():
    def compute_cost(trial):
        x = trial.suggest_float("x", 0, 1 if trial.number < 15 else 10)
        if trial.suggest_categorical("kind", ["a", "b"]) == "a":
            return (x - 7) ** 2 + 1 + trial.suggest_float("a", 0, 1)
        return (x - 7) ** 2 + (trial.suggest_float("b", 0, 1) - 0.5) ** 2

    assert run_study(compute_cost, 80).best_value < 0.01


def test_sampler_resumes_a_study_with_other_trials_and_threads():
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(compute_loss, 30)
    study.sampler = pickle.loads(pickle.dumps(OptunaSampler(seed=1)))
    study.enqueue_trial({"rate": 0.5, "depth": 2})
    study.optimize(compute_loss, 50, n_jobs=3)
    assert study.best_value < 0.01 and pickle.loads(pickle.dumps(study)).best_value == study.best_value


def test_sampler_takes_several_objectives_and_a_small_space():
    def compute_values(trial):
        x = trial.suggest_int("x", 0, 9)
        return x, -abs(x - 4)

    study = run_study(compute_values, 14, directions=["minimize", "maximize"])
    assert {trial.params["x"] for trial in study.best_trials} == {0, 1, 2, 3, 4}


X, Y = make_regression(60, 20, noise=30, random_state=0)


def test_search_tunes_a_pipeline_with_equal_splits():
    space = [
        {"ridge__alpha": stats.loguniform(1e-3, 1e4), "standardscaler": [StandardScaler(), "passthrough"]},
        {"ridge__alpha": [1e6]},
    ]
    cv = KFold(3, shuffle=True, random_state=np.random.RandomState(0))
    search = EvolutionarySearchCV(make_pipeline(StandardScaler(), Ridge()), space, n_iter=20, cv=cv, random_state=0)
    first, second = (clone(search).fit(X, Y) for _ in range(2))
    assert len(first.cv_results_["params"]) == 20 and first.best_score_ == second.best_score_ > 0.8
    assert first.predict(X).shape == Y.shape
    search = EvolutionarySearchCV(Ridge(), {"max_iter": [100, 200, 300]}, cv=cv).fit(X, Y)
    assert len(search.cv_results_["params"]) == 3 and len(set(search.cv_results_["mean_test_score"])) == 1


@pytest.mark.filterwarnings("ignore")
def test_search_continues_after_failed_fits():
    search = EvolutionarySearchCV(Ridge(), {"alpha": raypga.Real(-10, 10)}, n_iter=15, cv=2, random_state=0).fit(X, Y)
    assert search.best_params_["alpha"] >= 0 and np.isnan(search.cv_results_["mean_test_score"]).any()
    with pytest.raises(ValueError, match="fits failed"):
        EvolutionarySearchCV(Ridge(), {"alpha": [-1, -2]}, cv=2).fit(X, Y)
    with pytest.raises(ValueError, match="refit=False must name"):
        EvolutionarySearchCV(Ridge(), {"alpha": [1]}, scoring=["r2", "neg_max_error"], refit=False).fit(X, Y)


def test_search_passes_the_estimator_checks_of_the_randomized_search():
    def list_failed_checks(search_class):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            results = check_estimator(
                search_class(Ridge(), {"alpha": [0.1, 1.0]}, n_iter=2, cv=2, random_state=0), on_fail=None
            )
        assert len(results) > 30
        return {item["check_name"] for item in results if item["status"] == "failed"}

    assert list_failed_checks(EvolutionarySearchCV) <= list_failed_checks(RandomizedSearchCV)
