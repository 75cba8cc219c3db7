"""The features and interfaces that `matrix.py features` times. Each case runs a job of a given size."""

import contextlib
import io
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import raypga
from raypga import Categorical, Integer, Real
from raypga.cli import main as run_command

BOX = Real(-5, 5, size=8)
CONDITIONAL = {"model": Categorical([{"kind": "a", "rate": Real(0, 1)}, {"kind": "b", "depth": Integer(1, 99)}])}


class FeatureCase(NamedTuple):
    interface: str
    feature: str
    unit: str  # What the size counts.
    size: int  # The smaller one. The other is ten times as large.
    prepare_job: Callable[[int], Callable[[], object]]
    peer_name: str = ""
    prepare_peer_job: Callable[[int], Callable[[], object]] | None = None


def compute_value(x):
    return float(np.cos(x * 7.1 + np.arange(x.size).reshape(x.shape)).sum())


class RandomWalk(raypga.CustomAlgorithm):
    def initialize(self, xs, values):
        self.x = xs[np.argmin(values)]

    def ask(self):
        return np.clip(self.x + self.rng.normal(size=(self.population_size, len(self.x))), -5, 5)

    def tell(self, xs, values):
        self.initialize(xs, values)


@contextlib.contextmanager
def enter_temporary_directory():
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        yield


def prepare_minimize(count, f=compute_value, space=BOX, **keywords):
    defaults = {"seed": 1, "workers": 1, "max_evaluations": count, "record": False, "algorithm": raypga.DE()}
    return partial(raypga.minimize, f, space, **defaults | keywords)


def prepare_space(create_space, size):
    return prepare_minimize(3000, space=create_space(size), algorithm=None)


def prepare_initial_values(count):
    xs = np.random.default_rng(0).uniform(-5, 5, (count, 8))
    return prepare_minimize(500, initial=xs, initial_values=list(map(compute_value, xs)))


def prepare_optimizer(count, **keywords):
    def run_job():
        with raypga.Optimizer(BOX, seed=1, workers=4, max_evaluations=count, **keywords) as optimizer:
            while candidates := optimizer.ask(4):
                for candidate in candidates:
                    optimizer.tell(candidate, compute_value(candidate.x))

    return run_job


def prepare_optuna(count, is_peer=False):
    import optuna

    def compute_loss(trial):
        return compute_value(np.array([trial.suggest_float(f"x{index}", -5, 5) for index in range(8)]))

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler_class = optuna.samplers.TPESampler if is_peer else raypga.interop.OptunaSampler
    return lambda: optuna.create_study(sampler=sampler_class(seed=1)).optimize(compute_loss, count)


def prepare_tune(count, is_peer=False):
    """Call the searcher as Tune does, without Tune's own time for each trial."""
    from ray import tune
    from ray.tune.search.optuna import OptunaSearch

    def run_job():
        searcher = (OptunaSearch if is_peer else raypga.interop.TuneSearcher)(seed=1)
        searcher.set_search_properties("loss", "min", {f"x{index}": tune.uniform(-5, 5) for index in range(8)})
        for trial_id in map(str, range(count)):
            x = np.array(list(searcher.suggest(trial_id).values()))
            searcher.on_trial_complete(trial_id, {"loss": compute_value(x)})

    return run_job


def prepare_sklearn(count, is_peer=False):
    from scipy import stats
    from sklearn.datasets import load_diabetes
    from sklearn.linear_model import ElasticNet
    from sklearn.model_selection import RandomizedSearchCV

    space = {"alpha": stats.loguniform(1e-2, 10), "l1_ratio": stats.uniform(0.1, 0.9)}
    search_class = RandomizedSearchCV if is_peer else raypga.interop.EvolutionarySearchCV
    search = search_class(ElasticNet(), space, n_iter=count, cv=3, random_state=0)
    return partial(search.fit, *load_diabetes(return_X_y=True))


def prepare_command(name, count):
    path = Path(os.environ["RAYPGA_CACHE_DIR"], f"{count}.ckpt")
    prepare_minimize(count, record=True, checkpoint=path)()

    def run_job():
        with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(SystemExit):
            run_command([name, str(path)])

    return run_job


def generate_feature_cases():
    calls = {
        "the record": {"record": True},
        "a checkpoint and its journal": {"record": True, "checkpoint": "run.ckpt"},
        "a returned dict": {"f": lambda x: {"fun": compute_value(x), "constraints": x[:2], "first": x[0]}},
        "`rng`": {"f": lambda x, *, rng: compute_value(x) + rng.random()},
        "a custom algorithm": {"algorithm": RandomWalk()},
        "steps and a shape": {"space": Real(-5, 5, size=(3, 4), step=0.01)},
        "conditional variables": {"f": lambda x: hash(tuple(x["model"].values())[1:]) % 997, "space": CONDITIONAL},
        "the record, on Ray": {"record": True, "backend": "ray", "workers": 2, "model": raypga.MasterSlave(200)},
    }
    for feature, keywords in calls.items():
        yield FeatureCase("`minimize`", feature, "evaluations", 3000, partial(prepare_minimize, **keywords))
    in_directories = partial(prepare_minimize, working_directory="runs")
    yield FeatureCase("`minimize`", "`working_directory`", "evaluations", 300, in_directories)
    yield FeatureCase("`minimize`", "`initial_values`", "known points", 1000, prepare_initial_values)
    spaces = {
        "`Subset`": lambda size: raypga.Subset(size, size // 10),
        "`Permutation`": raypga.Permutation,
        "`Categorical`": lambda size: Categorical(range(5), size),
    }
    for feature, create_space in spaces.items():
        yield FeatureCase("`minimize`", feature, "items", 100, partial(prepare_space, create_space))
    with_de = partial(prepare_optimizer, algorithm=raypga.DE())
    yield FeatureCase("`Optimizer`", "DE", "evaluations", 1000, with_de)
    yield FeatureCase("`Optimizer`", "`Surrogate`", "evaluations", 60, prepare_optimizer)
    with_checkpoint = partial(with_de, checkpoint="run.ckpt")
    yield FeatureCase("`Optimizer`", "DE with a checkpoint", "evaluations", 200, with_checkpoint)
    for interface, prepare_job, size, peer_name in (
        ("`OptunaSampler`", prepare_optuna, 50, "TPE"),
        ("`TuneSearcher`", prepare_tune, 50, "`OptunaSearch`"),
        ("`EvolutionarySearchCV`", prepare_sklearn, 20, "`RandomizedSearchCV`"),
    ):
        yield FeatureCase(interface, "", "trials", size, prepare_job, peer_name, partial(prepare_job, is_peer=True))
    for name in ("status", "report"):
        yield FeatureCase(f"`raypga {name}`", "", "evaluations", 10_000, partial(prepare_command, name))
