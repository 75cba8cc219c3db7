"""Coefficients of the planner. docs/planning.md describes the model.

Each group names the benchmark that refits or checks it: `fit_planner.py islands` stands for
`python benchmarks/fit_planner.py islands`.
"""

from __future__ import annotations

# Islands, fitted to traps on 2 to 16 demes. `fit_planner.py islands` refits them on other problems too.
EPOCH_LENGTH_FRACTIONS = (1 / 24, 1 / 12, 1 / 8, 1 / 5, 1 / 3)  # Epoch lengths to evaluate, as fractions of g.
ISOLATION_DELAY = 0.45  # Relative increase of g per unit of isolation between migrations.
STAGNATION_DELAY_FRACTION = 0.25  # The part of that delay that applies if demes only need to stagnate.
CONVERGENCE_SPREAD = 0.25  # Relative standard deviation of a deme's work until it converges.
GENERATIONS_PER_EPOCH_DOUBLING = 0.35  # Added generations, as a fraction of g, when the epoch count doubles.
DIVIDED_EVALUATIONS_EXPONENT = -0.035  # Evaluations per individual scale as the deme count to this power.
# Relative standard deviation of a deme's evaluations in an epoch: the sampling term and the drift term.
EPOCH_SAMPLING_SPREAD, EPOCH_DRIFT_SPREAD = 0.7, 0.3

# Master-worker evaluation. Checked by `planner.py regret` and `planner.py sixteen_workers`.
CHUNK_IMBALANCE_FACTOR = 1.05  # Time of the slowest worker's chunks, relative to an even split.
BATCH_SIZE_PHASE_FACTORS = (1.7, 0.3)  # Batch size in the first and second half of a round, relative to its mean.
# The fraction of new candidates that miss the evaluation cache.
CACHE_MISS_FRACTION_TO_CONVERGENCE, CACHE_MISS_FRACTION_TO_STAGNATION = 0.93, 0.6

# Time to equal quality. `fit_planner.py batches demes streams` refits these, by an algorithm's family.
# inflation = 1 + scale * (concurrency - 1) ** exponent / run length ** length exponent; see `progress.py`.
BATCH_INFLATION = {
    "Annealing": (0.06, 0.75, 1.0),
    "CMAES": (0.21, 0.777, 0.674),
    "DE": (1.252, 1.0, 0.354),
    "GOM": (0.245, 1.0, 0.537),
    "GA": (1.466, 0.75, 0.516),
    "default": (0.321, 0.75, 1.0),
}
DEME_INFLATION = {
    "Annealing": (0.706, 0.567, 0.0),
    "CMAES": (0.752, 0.48, 0.003),
    "GOM": (0.535, 1.0, 0.292),
    "default": (0.61, 0.642, 0.095),
}
STREAM_STALENESS = 1.0  # A stream's lag acts like a generation of this multiple of it.
# These are choices, not fits.
MIN_RUN_LENGTH = 0.25  # In first rounds. A shorter run is mostly its random start, which parallelises well.
QUALITY_WEIGHT, SERIAL_QUALITY_WEIGHT, MAX_INFLATION = 0.25, 1.0, 4.0  # See `ProgressModel.select_option`.
MIN_USEFUL_STREAM_WORKERS, MIN_STREAM_STEPS = 16, 15  # More workers than the first must leave that many steps.

# The driver's time per deme in each exchange. `scale.py driver_cost` measures the driver's time.
DRIVER_SECONDS_PER_DEME = 25e-6

# Streams. Checked by `workers.py utilization`. The lag is sized for utilization, not fitted to quality.
MIN_RECORDED_SECONDS = 3e-4  # From this `t_f`, keeping every evaluation costs under 3%. Checked by `workers.py record`.
MIN_COSTLY_SECONDS = 0.005  # From this `t_f`, a message for each evaluation is affordable on a few workers.
DRIVER_SECONDS_PER_CANDIDATE = 5e-4  # To issue, send, receive and record one candidate.
MAX_SEARCH_LOAD = 0.5  # The fraction of the driver's time that those messages may take.
MAX_SURROGATE_LOAD = 4.0  # `Surrogate` on a quarter of the workers is about as fast as the other algorithms on all.
LAG_PER_LOG_DEVIATION = 4.0  # lag / workers = 1 + this * the standard deviation of the logarithm of the durations.
MAX_LAG_PER_WORKER, FIRST_WAVE_PER_WORKER = 5, 3
MIN_LAG_STEPS = 4  # The budget is at least this many lags, unless the lag is the worker count.

# Starting Ray on the local machine. Checked by `planner.py never_slower`.
RAY_STARTUP_SECONDS, WORKER_STARTUP_SECONDS = 2.0, 0.8
RAY_SWITCH_MARGIN = 1.5  # A run in progress moves to Ray if that saves this multiple of the startup time.

# Population size for known building blocks, fitted to traps of order 1 to 6. Refitted by `fit_planner.py sizing`.
# A correction is intercept + slope * -log(the failure probability of a block).
ONE_BIT_CORRECTION_INTERCEPT, ONE_BIT_CORRECTION_SLOPE, MAX_ONE_BIT_CORRECTION = 0.45, 0.17, 0.95
BLOCK_CORRECTION_INTERCEPT, BLOCK_CORRECTION_SLOPE = 0.85, 0.11
MIXING_BLOCK_COUNT = 44  # Above this number of blocks, two-point crossover limits the mixing rate.
CONVERGENCE_GENERATIONS_FACTOR, MIN_EFFECTIVE_BLOCK_LENGTH = 2.7, 1.2  # g = factor * k * sqrt(m).

# The scheduler of a portfolio. `numeric_fit.py` refits these, and the algorithms' `budget_weight`.
CREDIT_WEIGHT = 2.0  # The latest improvement multiplies its algorithm's weight by 1 plus this.
CREDIT_DECAY = 0.5  # An improvement's credit is multiplied by this at each later one.
NEXT_ROUND_FRACTION = 0.5  # Of a first round's estimated evaluations, which count as a cost in advance.
