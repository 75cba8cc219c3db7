import pickle

import cloudpickle
import numpy as np
import pytest

import raypga
from raypga.interop import as_problem

pytest.importorskip("pymoo")

from pymoo.constraints.as_obj import ConstraintsAsObjective
from pymoo.constraints.as_penalty import ConstraintsAsPenalty
from pymoo.constraints.from_bounds import ConstraintsFromBounds
from pymoo.core.evaluator import Evaluator
from pymoo.core.population import Population
from pymoo.core.problem import ElementwiseProblem
from pymoo.decomposition.asf import ASF
from pymoo.problems import get_problem
from pymoo.problems.multi_to_single import MultiToSingleObjective


class ConstrainedSphere(ElementwiseProblem):
    def __init__(self):
        super().__init__(n_var=2, n_ieq_constr=1, xl=-2, xu=2)

    def _evaluate(self, x, out):
        out["F"], out["G"] = x @ x, 1 - x[0]


META_PROBLEMS = {
    "penalty": lambda: ConstraintsAsPenalty(get_problem("g1"), penalty=100),
    "penalty, equality": lambda: ConstraintsAsPenalty(get_problem("g11")),
    "penalty, elementwise": lambda: ConstraintsAsPenalty(ConstrainedSphere()),
    "objective": lambda: ConstraintsAsObjective(get_problem("g1")),
    "violation only": lambda: ConstraintsAsObjective(get_problem("g1"), append=False),
    "nested": lambda: ConstraintsAsPenalty(ConstraintsFromBounds(get_problem("sphere"))),
    "decomposition": lambda: MultiToSingleObjective(get_problem("bnh"), ASF(), {"weights": np.array([0.5, 0.5])}),
}


@pytest.mark.parametrize("name", META_PROBLEMS)
def test_meta_problem_result_matches_pymoo_evaluator(name):
    pymoo_problem = META_PROBLEMS[name]()
    problem = pickle.loads(cloudpickle.dumps(as_problem(pymoo_problem)))  # As a worker receives it.
    result = raypga.solve(problem, seed=1, workers=1, max_evaluations=200)
    expected = Evaluator().eval(pymoo_problem, Population.new(X=np.atleast_2d(result.x))).get("F")
    np.testing.assert_allclose(np.ravel(result.fun), expected.ravel(), rtol=1e-12)
