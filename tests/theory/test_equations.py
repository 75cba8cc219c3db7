import inspect
import math

import pytest
from scipy import optimize, stats

from raypga import theory
from raypga.errors import UsageError

P = theory.decision_probability(d=1, variance=311 / 256, m=20)
N0 = theory.population_size(quality=0.8, k=4, p=P)
COSTS = {"g": 50, "t_f": 51e-6, "t_c": 0.029}
SLOW_FITNESS_COSTS = COSTS | {"t_f": 0.01}
TWO_EPOCHS = {"migration_rate": 0.1, "quality": 0.8, "k": 4, "p": P}


def approximate_golden(expected):
    return pytest.approx(expected, rel=1e-5)


def test_generation_time_and_speedup_match_golden_values():
    costs = {"n": 1000, "t_f": 0.01, "t_c": 0.001, "kappa": 3}
    assert theory.generation_time(processors=10, **costs) == approximate_golden(1.027)
    assert theory.speedup(processors=10, **costs) == approximate_golden(9.73710)
    assert theory.optimal_processors(**costs) == approximate_golden(57.7350)
    assert min(range(1, 200), key=lambda w: theory.generation_time(processors=w, **costs)) == 58


@pytest.mark.parametrize(
    ("ratio", "optimal_count", "max_speedup"), [(1, 32, 16.0643), (10, 100, 50.2513), (100, 316, 158.364)]
)
def test_speedup_maximum_matches_figure_1(ratio, optimal_count, max_speedup):
    peak = max((theory.speedup(n=1000, t_f=ratio, t_c=1, processors=w), w) for w in range(1, 1001))
    assert peak == approximate_golden((max_speedup, optimal_count))


def test_success_probability_matches_golden_values():
    assert approximate_golden((0.5585049, 0.790495, 109.5338)) == (P, (1 - P) / P, N0)
    sizes = (8, 16, 50, 100)
    full = [theory.success_probability(n=n, k=4, p=P) for n in sizes]
    short = [theory.success_probability(n=n, k=4, p=P, short=True) for n in sizes]
    assert full == approximate_golden([0.130854, 0.214492, 0.520344, 0.769926])
    assert short == approximate_golden([0.110902, 0.209505, 0.520339, 0.769926])
    assert theory.required_copies(quality=0.8, p=P) == approximate_golden(6.84586)


def test_success_probability_handles_p_of_zero_one_and_at_most_half():
    assert theory.success_probability(n=64, k=4, p=0.5) == 1 / 16
    assert theory.success_probability(n=16, k=2, p=0.4) == approximate_golden((1 - 1.5**4) / (1 - 1.5**16))
    assert theory.success_probability(n=10**6, k=4, p=0.4) == 0
    assert [theory.success_probability(n=64, k=4, p=p) for p in (0, 1)] == [0, 1]


def test_relaxed_quality_decreases_with_deme_count():
    maxima = [theory.expected_maximum(demes=r) for r in (2, 4, 8, 16)]
    assert maxima == approximate_golden([0.564190, 1.02938, 1.42360, 1.76599])
    for approximate, targets in [
        (False, [0.8, 0.736922, 0.684912, 0.640837, 0.602556]),
        (True, [0.8, 0.668362, 0.613835, 0.571996, 0.536723]),
    ]:
        actual = [theory.relaxed_quality(quality=0.8, m=20, demes=r, approximate=approximate) for r in (1, 2, 4, 8, 16)]
        assert actual == approximate_golden(targets)


@pytest.mark.parametrize(
    ("n_d", "degree", "required_count", "probabilities"),
    [
        (50, 4, 1.36917, [0.717378, 0.762013, 0.757766]),
        (100, 2, 0.684586, [0.947066, 0.924627, 0.908798]),
        (50, 1, 1.36917, [0, 0.0446536, 0.0618904]),
    ],
)
def test_supply_probability_matches_golden_values(n_d, degree, required_count, probabilities):
    assert theory.required_neighbours(n_d=n_d, migration_rate=0.1, quality=0.8, p=P) == approximate_golden(
        required_count
    )
    forms = ("binomial", "normal", "logistic")
    actual = [theory.supply_probability(n_d=n_d, degree=degree, form=form, **TWO_EPOCHS) for form in forms]
    assert actual == approximate_golden(probabilities)


def test_two_epoch_equations_match_golden_values():
    size = {degree: theory.two_epoch_deme_size(degree=degree, **TWO_EPOCHS) for degree in (1, 2, 3, 4, 7)}
    assert [size[1], size[2], size[4]] == approximate_golden([90.7170, 64.1466, 45.3585])
    assert theory.epoch_time(n_d=50, degree=4, **COSTS) == approximate_golden(0.2435)
    times = [theory.epoch_time(n_d=n_d, degree=degree, **COSTS) for degree, n_d in size.items()]
    assert times == approximate_golden([0.260328, 0.221574, 0.220557, 0.231664, 0.290434])
    assert theory.optimal_degree(n0=size[1], epochs=2, **COSTS) == approximate_golden(2.51498)
    assert theory.optimal_connected_demes(n0=size[1], **COSTS) == approximate_golden(3.51498)


def test_effective_size_grows_with_epochs_up_to_total_size():
    sizes = [theory.effective_size(n_d=30, degree=2, epochs=epochs) for epochs in (1, 2, 3, 4)]
    assert sizes == approximate_golden([30, 72.4264, 114.853, 157.279])
    qualities = [theory.success_probability(n=n, k=4, p=P) for n in sizes]
    assert qualities == approximate_golden([0.356791, 0.654996, 0.815036, 0.900837])
    assert theory.effective_size(n_d=30, degree=2, epochs=40, demes=8) == 240
    neighbourhood_sizes = [theory.neighbourhood_size(demes=16, degree=3, epochs=epochs) for epochs in range(1, 8)]
    assert neighbourhood_sizes == [1, 4, 7, 10, 13, 16, 16]
    assert theory.mixing_coefficient(degree=2, epochs=3) * 5 * 30 == approximate_golden(114.853)


def test_multi_epoch_equations_match_golden_values():
    n_d = theory.deme_size(n0=N0, degree=2, epochs=3)
    assert (n_d, theory.islands_time(n_d=n_d, degree=2, epochs=3, **COSTS)) == approximate_golden((28.6106, 0.392871))
    relaxed = theory.relaxed_quality(quality=0.8, m=20, demes=8, approximate=True)
    n0 = theory.population_size(quality=relaxed, k=4, p=P)
    assert (n0, theory.deme_size(n0=n0, degree=2, epochs=3)) == approximate_golden((57.7548, 15.0858))
    assert theory.optimal_degree(n0=N0, epochs=3, **COSTS) == approximate_golden(1.79647)
    assert theory.optimal_epochs(n0=N0, degree=2, **COSTS) == approximate_golden(2.84532)
    assert theory.optimal_epochs(n0=N0, degree=4, **SLOW_FITNESS_COSTS) == approximate_golden(16.3644)
    assert theory.optimal_epochs(n0=N0, degree=4, exact=True, **SLOW_FITNESS_COSTS) == approximate_golden(11.3643)
    assert theory.max_epochs(demes=8, degree=2) == approximate_golden(5.94975)
    assert theory.matching_time(n=N0, demes=8, degree=2, **COSTS) == approximate_golden(0.552814)
    assert [theory.optimal_demes(n=N0, degree=d, **COSTS) for d in (1, 2, 4)] == approximate_golden(
        [0, 1.41235, 1.55173]
    )
    assert theory.optimal_demes(n=N0, degree=4, **SLOW_FITNESS_COSTS) == approximate_golden(21.7285)


def test_optimal_demes_minimises_matching_time():
    minimum = optimize.minimize_scalar(
        lambda demes: theory.matching_time(n=N0, demes=demes, degree=4, **SLOW_FITNESS_COSTS), bounds=(1, 100)
    )
    assert minimum.x == pytest.approx(theory.optimal_demes(n=N0, degree=4, **SLOW_FITNESS_COSTS), rel=1e-4)


def test_population_size_for_confidence_matches_golden_values():
    assert theory.run_confidence(m=20, correct=16, probability=0.8) == approximate_golden(0.629648)
    probabilities = [theory.block_probability(m=20, correct=16, confidence=c) for c in (0.9, 0.95, 0.99)]
    assert probabilities == approximate_golden([0.873074, 0.895919, 0.931155])
    sizes = [theory.population_size(quality=probability, k=4, p=P) for probability in probabilities]
    assert sizes == approximate_golden([140.480, 153.985, 182.114])


@pytest.mark.parametrize("m", [1, 2, 20, 1000, 100_000])
@pytest.mark.parametrize("confidence", [0.001, 0.5, 0.9, 0.9999])
def test_block_probability_matches_the_beta_quantile(m, confidence):
    for correct in {1, math.ceil(m / 2), math.ceil(0.8 * m), m}:
        actual = theory.block_probability(m=m, correct=correct, confidence=confidence)
        assert actual == pytest.approx(stats.beta.ppf(confidence, correct, m - correct + 1), rel=1e-6)


@pytest.mark.parametrize("name", [name for name in theory.__all__ if name.islower()])
def test_equations_take_keywords_only(name):
    function = getattr(theory, name)
    assert {p.kind for p in inspect.signature(function).parameters.values()} == {inspect.Parameter.KEYWORD_ONLY}
    with pytest.raises(TypeError):
        function(1)


@pytest.mark.parametrize(
    ("function", "symbols", "message"),
    [
        (theory.decision_probability, {"d": 1, "variance": 1, "m": 1}, "m=1"),
        (theory.population_size, {"quality": 1.0, "k": 4, "p": P}, "quality=1.0"),
        (theory.population_size, {"quality": 0.8, "k": 4, "p": 0.5}, "p=0.5"),
        (theory.population_size, {"quality": "high", "k": 4, "p": P}, "quality='high'"),
        (theory.optimal_degree, COSTS | {"n0": N0, "epochs": 1}, "epochs=1"),
        (theory.optimal_processors, {"n": 10, "t_f": 1, "t_c": 0}, "t_c=0"),
        (theory.optimal_processors, {"n": 10, "t_f": math.nan, "t_c": 1}, "t_f=nan"),
        (theory.block_probability, {"m": 20, "correct": 21, "confidence": 0.9}, "correct=21"),
        (theory.supply_probability, TWO_EPOCHS | {"n_d": 50, "degree": 2, "form": "nromal"}, "'normal'"),
    ],
)
def test_out_of_domain_error_names_symbol(function, symbols, message):
    with pytest.raises(UsageError, match=message):
        function(**symbols)
