"""The searcher for Ray Tune."""

import numpy as np
import pytest
from ray import tune

import raypga
from raypga.interop import TuneSearcher

SPACE = {"rate": tune.loguniform(1e-4, 1), "model": {"depth": tune.randint(1, 4), "name": "fixed"}}


def compute_loss(config):
    return (np.log10(config["rate"]) + 3) ** 2 + abs(config["model"]["depth"] - 2)


def test_tune_runs_concurrent_and_failed_trials_and_restores(tmp_path):
    def train_model(config):
        assert config["model"]["name"] == "fixed"
        if config["rate"] == 0.5 and not (tmp_path / "repaired").exists():
            raise ValueError
        return {"loss": config["rate"] + config["model"]["depth"]}

    searcher = TuneSearcher(seed=1, points_to_evaluate=[{"rate": 0.5, "model": {"depth": 1}}])
    options = {"metric": "loss", "mode": "min", "num_samples": 4, "max_concurrent_trials": 2, "reuse_actors": True}
    run_config = tune.RunConfig("search", str(tmp_path), verbose=0)
    with raypga.local_cluster(2):
        tune_config = tune.TuneConfig(search_alg=searcher, **options)
        results = tune.Tuner(train_model, param_space=SPACE, tune_config=tune_config, run_config=run_config).fit()
        assert (len(results), results.num_errors) == (4, 1)
        (tmp_path / "repaired").touch()
        results = tune.Tuner.restore(
            str(tmp_path / "search"), train_model, param_space=SPACE, restart_errored=True
        ).fit()
    assert (len(results), results.num_errors) == (4, 0) and len({item.config["rate"] for item in results}) == 4


def test_restored_searcher_continues_from_its_trials(tmp_path):
    searcher, losses = TuneSearcher(SPACE, "loss", "min", seed=1), []
    for index in range(45):
        config = searcher.suggest(str(index))
        if index == 30:
            searcher.save(str(tmp_path / "state"))
            searcher = TuneSearcher(SPACE, "loss", "min", seed=1)
            searcher.restore(str(tmp_path / "state"))
        losses.append(compute_loss(config))
        searcher.on_trial_complete(str(index), {"loss": losses[-1]})
    assert min(losses) < 1e-3 and len(searcher._finished_trials) == 45


@pytest.mark.parametrize("domain", [tune.randn(), tune.grid_search([1]), tune.sample_from(abs), [tune.uniform(0, 1)]])
def test_unsupported_domain_is_rejected_by_name(domain):
    with pytest.raises(raypga.UsageError, match=r"does not support.*space\['a'\]"):
        TuneSearcher({"a": domain})
