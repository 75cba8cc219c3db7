"""Every stored key of a plan, a result and a checkpoint.

Renaming an attribute in memory changes only a `Field`'s `attribute`. A new key must be optional.
Any other change needs a new `FORMAT_VERSION` and a step in `migrations`.
"""

from __future__ import annotations

import math

import numpy as np

from raypga.algorithms.registry import STORED_NAMES
from raypga.persistence.value_types import (
    Array,
    Component,
    CountList,
    DictOf,
    Field,
    Integer,
    ListOf,
    Nullable,
    Number,
    Record,
    Scalar,
    TupleRecord,
    ValueType,
)

FORMAT_VERSION = 2

ANY = ValueType()
BOOLEAN = Scalar(bool, "true or false")
STRING = Scalar(str, "a string")
COUNT = Integer()
COUNTS = CountList()
POSITIVE_COUNT = Integer(1)
SEED = Integer(0, math.inf)
NUMBER = Number()
NON_NEGATIVE_NUMBER = Number(minimum=0)
POSITIVE_NUMBER = Number(minimum=1e-300)
ESTIMATE = Number(null_value=math.inf)


def create_optional_field(value_type: ValueType, attribute: str | None = None) -> Field:
    return Field(value_type, attribute, is_optional=True)


# Plan. Users edit its JSON, so an unknown key is an error.

ALGORITHM = Component(*STORED_NAMES)
MODEL = Component("Islands", "MasterSlave", "Panmictic", "Cellular")
RESOLVED_MODEL = Component(*MODEL.class_names, is_resolved=True)
ROUND = Record(
    is_strict=True,
    algorithms=ListOf(ALGORITHM, tuple, min_length=1),
    model=RESOLVED_MODEL,
    size=Field(POSITIVE_COUNT, "population_size"),
    slices=TupleRecord(is_strict=True, min_evaluations=POSITIVE_COUNT, max_evaluations=POSITIVE_COUNT),
    caching=create_optional_field(BOOLEAN),
    seeds_with_incumbent=create_optional_field(BOOLEAN),
    ends_at_stagnation=create_optional_field(BOOLEAN),
    workers=create_optional_field(POSITIVE_COUNT),
    uses_remote_evaluation=create_optional_field(BOOLEAN),
    speedup=create_optional_field(ESTIMATE),
    on_ray=create_optional_field(BOOLEAN, "uses_ray"),
    predicted_evaluations=create_optional_field(ESTIMATE, "predicted_evaluation_count"),
    predicted_seconds=create_optional_field(ESTIMATE),
    analytic_optima=create_optional_field(DictOf(ESTIMATE)),
    description=create_optional_field(STRING),
    alternatives=create_optional_field(ListOf(TupleRecord(description=STRING, predicted_seconds=ESTIMATE), tuple)),
    limits=create_optional_field(STRING),
    epoch_evaluation_count=create_optional_field(Nullable(POSITIVE_COUNT)),
    inflation=create_optional_field(ESTIMATE),
)
COSTS = Record(
    is_strict=True,
    t_f=POSITIVE_NUMBER,
    t_c=create_optional_field(POSITIVE_NUMBER),
    generations=create_optional_field(Nullable(POSITIVE_NUMBER)),
    t_f_spread=create_optional_field(NON_NEGATIVE_NUMBER),
    t_own=create_optional_field(Nullable(NON_NEGATIVE_NUMBER)),
    t_message=create_optional_field(NON_NEGATIVE_NUMBER),
    t_byte=create_optional_field(NON_NEGATIVE_NUMBER),
    startup=create_optional_field(NON_NEGATIVE_NUMBER),
    t_call=create_optional_field(NON_NEGATIVE_NUMBER),
)
PLAN_HEADER = Record(format=POSITIVE_COUNT)  # Only in a plan's own JSON.
PLAN = Record(
    is_strict=True,
    rounds=ListOf(ROUND, tuple),
    costs=COSTS,
    workers=POSITIVE_COUNT,
    predicted_seconds=create_optional_field(ESTIMATE),
    grows=create_optional_field(BOOLEAN),
    user_model=create_optional_field(Nullable(MODEL)),
    pilot=create_optional_field(COUNT, "pilot_size"),
    speedups=create_optional_field(ListOf(TupleRecord(workers=POSITIVE_COUNT, speedup=POSITIVE_NUMBER), tuple)),
    lag=create_optional_field(Nullable(POSITIVE_COUNT)),
    first_wave_size=create_optional_field(COUNT),
    asynchronous=create_optional_field(BOOLEAN),
    order=create_optional_field(COUNTS),
    issued_counts=create_optional_field(COUNTS),
    sizing=create_optional_field(STRING),
)

# Result.

TIMINGS = Record(startup=NUMBER, compute=NUMBER, communication=NUMBER, total=NUMBER)
ANY_ARRAY = Scalar(np.ndarray, "an array")
_ROW_NUMBERS, _ROW_OBJECTS = Array(np.float64, "rows"), Array(object, "rows")
_EVALUATION_COLUMNS: dict[str, ValueType] = {
    "xs": ANY_ARRAY,
    "start_seconds": _ROW_NUMBERS,
    "duration_seconds": _ROW_NUMBERS,
    "workers": _ROW_OBJECTS,
    "errors": _ROW_OBJECTS,
    "extras": _ROW_OBJECTS,
}
EVALUATIONS = Record(
    is_strict=False,
    **_EVALUATION_COLUMNS,
    values=Array(np.float64, "rows", "objectives"),
    violations=_ROW_NUMBERS,
    is_initial=Array(bool, "rows"),
)
EVALUATION_RECORD = Record(rows=EVALUATIONS)
RESULT = Record(
    x=ANY,
    fun=ANY,
    nfev=COUNT,
    replayed=COUNT,
    feasible=BOOLEAN,
    violation=NUMBER,
    failures=COUNT,
    generations=COUNT,
    seed=SEED,
    plan=PLAN,
    stop=Nullable(STRING),
    timings=TIMINGS,
    populations=ListOf(ANY),
    history=DictOf(ANY_ARRAY),
    deme_history=Array(np.float64, "rows", "demes"),
    noisy=BOOLEAN,
    workers=COUNT,
    faults=ListOf(STRING, tuple),
    problem=ANY,
    sense=ANY,  # A string, or a tuple with one for each objective.
    population_values=ListOf(ANY_ARRAY),
    coordinates=ANY,
    utilization=create_optional_field(NUMBER),
    deme_mean_history=create_optional_field(Array(np.float64, "rows", "demes")),
    deme_diversity_history=create_optional_field(Array(np.float64, "rows", "demes")),
    deme_migrant_history=create_optional_field(Array(np.float64, "rows", "demes")),
    notes=create_optional_field(ListOf(STRING, tuple)),
    evaluations=create_optional_field(Nullable(EVALUATION_RECORD), "_record"),
    code_fingerprint=create_optional_field(Nullable(DictOf(Nullable(STRING))), "_code_fingerprint"),
)

# Checkpoint. The array dimensions "words" and "score_columns" are fixed by the problem.

_GENOMES = Array(np.uint64, "rows", "words")
_SCORES = Array(np.float64, "rows", "score_columns")
_CANDIDATES = Field(Array(np.uint64, "candidate_rows", "words"))
_CANDIDATE_SCORES = Field(Array(np.float64, "candidate_rows", "score_columns"))
POPULATION = Record(genomes=_GENOMES, scores=_SCORES)
BATCH = Record(
    genomes=_GENOMES,
    scores=_SCORES,
    candidates=_CANDIDATES,
    candidate_scores=_CANDIDATE_SCORES,
    mate_indices=Array(np.int64, "candidate_rows"),
    best_genome=Array(np.uint64, 1, "words"),
    best_score=Array(np.float64, 1, "score_columns"),
    rng_state=Field(Array(np.uint64, 4), "rng"),
    counters=Array(np.int64, 16),
)
# The arrays that every deme has. Candidates are stored only while a batch is open.
DEME_ARRAYS = Record(
    is_strict=True,
    **BATCH.fields
    | {
        "candidates": _CANDIDATES._replace(is_optional=True),
        "candidate_scores": _CANDIDATE_SCORES._replace(is_optional=True),
        "cache_genomes": create_optional_field(Array(np.uint64, "cache_rows", "words"), "cache.genomes"),
        "cache_scores": create_optional_field(Array(np.float64, "cache_rows", "score_columns"), "cache.scores"),
        "cache_idle_batch_count": create_optional_field(Array(np.int64), "cache.idle"),
        "archive_genomes": create_optional_field(Array(np.uint64, "archive_rows", "words"), "archive.genomes"),
        "archive_scores": create_optional_field(Array(np.float64, "archive_rows", "score_columns"), "archive.scores"),
        "archive_capacity": create_optional_field(Array(np.int64), "archive.capacity"),
    },
)
# The keys and shapes within `get_state` belong to the algorithm and the model, and their versions cover them.
DEME = Record(arrays=DEME_ARRAYS, state_version=COUNT, model_state_version=COUNT, state=DictOf(ANY_ARRAY))
_DEME_STATISTICS = ListOf(NUMBER, tuple, min_length=3)
ISLAND_TASK = Record(
    epoch=COUNT,
    immigrants=Nullable(POPULATION),
    epoch_end_generation=COUNT,
    convergence_limit=COUNT,
    max_generations=Integer(-(2**63)),
    slice_end_evaluations=COUNT,
    max_evaluations=COUNT,
    epoch_end_evaluations=create_optional_field(COUNT),
)
ISLAND_STATUS = Record(
    is_done=BOOLEAN,
    generation=COUNT,
    evaluation_count=COUNT,
    failure_count=COUNT,
    replayed_count=COUNT,
    last_improved_generation=COUNT,
    convergence_status=COUNT,
    best=Field(POPULATION, "best_individuals"),
    is_epoch_over=BOOLEAN,
    emigrants=Nullable(POPULATION),
    converged_genome=Scalar(bytes, "bytes"),
    statistics=create_optional_field(_DEME_STATISTICS),
)
RUN_COUNTERS = Record(
    evaluation_count=COUNT,
    failure_count=COUNT,
    replayed_count=COUNT,
    generation_count=COUNT,
    epoch_count=COUNT,
)
ROUND_SUMMARY = Record(
    evaluation_count=COUNT,
    generation_count=COUNT,
    best_score=ListOf(NUMBER, tuple),
    has_improved=BOOLEAN,
    deme_outcomes=create_optional_field(
        ListOf(TupleRecord(evaluation_count=COUNT, best_score=ListOf(NUMBER, tuple)), tuple)
    ),
)
HISTORY = Record(
    rows=ListOf(DictOf(NUMBER)),
    deme_bests=Field(ListOf(ListOf(NUMBER)), "deme_best_values"),
    stride=POSITIVE_COUNT,
    total_row_count=COUNT,
    deme_statistics=create_optional_field(ListOf(ListOf(_DEME_STATISTICS))),
)
PILOT = Record(
    genomes=_GENOMES,
    scores=_SCORES,
    seconds=Array(np.float64, "rows"),
    evaluated_count=COUNT,
    operator_seed=COUNT,
    known_count=create_optional_field(COUNT),
)
EVALUATION_ID = Record(round_index=COUNT, island_index=Integer(-4), evaluation_index=COUNT)
POOL_ENTRY = Record(batch_id=EVALUATION_ID, row=COUNT, genome=Array(np.uint64, "words"), replicate_index=COUNT)
REPEATED_GENOME = Record(genome=Array(np.uint64, "words"), scores=ListOf(ListOf(NUMBER)), is_issued=BOOLEAN)
TOLD_ENTRY = Record(entry=POOL_ENTRY, scores=ListOf(NUMBER))
CANDIDATE_POOL = Record(
    issued_count=COUNT,
    failure_count=COUNT,
    sampling_count=COUNT,
    unissued=ListOf(POOL_ENTRY),
    outstanding=ListOf(TupleRecord(candidate_id=COUNT, entry=POOL_ENTRY)),
    told=ListOf(TupleRecord(island_index=Integer(-4), entries=ListOf(TOLD_ENTRY))),
    queued_row_counts=ListOf(TupleRecord(batch_id=EVALUATION_ID, row_count=COUNT)),
    withheld=ListOf(TupleRecord(candidate_id=COUNT, scores=ListOf(NUMBER))),
    order=Array(np.int64, "commits"),
    issued_counts=Array(np.int64, "commits"),
    genome_digests=Array(np.uint8, "digest_bytes"),
    repeats=ListOf(REPEATED_GENOME),
)
RUN_STATE = Record(
    seed=SEED,
    best=Field(POPULATION, "best_individuals"),
    best_before_round=POPULATION,
    reevaluation_candidates=POPULATION,
    pilot=Nullable(PILOT),
    plan=Nullable(PLAN),
    is_noisy=Nullable(BOOLEAN),
    completed_counters=RUN_COUNTERS,
    round_summaries=ListOf(ROUND_SUMMARY),
    last_improved_generation=COUNT,
    history=HISTORY,
    elapsed_seconds=NUMBER,
    equality_tolerances=create_optional_field(ANY),
    nondominated=create_optional_field(Nullable(POPULATION)),
    first_noisy_round_index=create_optional_field(COUNT),
    target_check_generation=create_optional_field(COUNT),
    verified_evaluation_count=create_optional_field(Integer(-1)),
    epoch=COUNT,
    island_tasks=Field(ListOf(ISLAND_TASK), "tasks"),
    island_statuses=Field(ListOf(ISLAND_STATUS), "statuses"),
    converged_epoch_count=COUNT,
    last_evaluating_epoch=TupleRecord(epoch=COUNT, evaluation_count=COUNT),
)
STOPPING_CRITERIA = Record(
    target=Nullable(NUMBER),
    max_evaluations=Nullable(COUNT),
    max_seconds=Nullable(NUMBER),
    max_generations=Nullable(COUNT),
    max_epochs=Nullable(COUNT),
    patience=Nullable(COUNT),
)
_VARIABLE = Record(name=STRING, signature=STRING, size=COUNT, low=Nullable(ANY_ARRAY), high=Nullable(ANY_ARRAY))
# An argument that has its default value is absent, so a keyword added later does not change a run's identity.
IDENTITY = Record(
    space=STRING,
    variables=create_optional_field(ListOf(_VARIABLE)),
    sense=create_optional_field(ANY),
    objectives=create_optional_field(COUNT),
    algorithm=create_optional_field(ListOf(DictOf(ANY))),
    model=create_optional_field(DictOf(ANY)),
    operators=create_optional_field(ListOf(STRING)),
    quality=create_optional_field(NUMBER),
    confidence=create_optional_field(NUMBER),
    sizing=create_optional_field(STRING),
    initial=create_optional_field(STRING),
    args=create_optional_field(ListOf(Nullable(STRING))),  # A fingerprint each; null if the run mutates it.
    # Written only by the migration from format 1.
    resolved_algorithm=create_optional_field(ListOf(DictOf(ANY))),
    unrecorded_keys=create_optional_field(ListOf(STRING)),
)
# The identity is decoded first, since it decides whether the array dimensions can match.
CHECKPOINT_IDENTITY = Record(identity=IDENTITY)
CHECKPOINT = Record(
    identity=IDENTITY,
    stopping_criteria=STOPPING_CRITERIA,
    run_state=RUN_STATE,
    demes=Nullable(ListOf(DEME)),
    candidate_pool=create_optional_field(Nullable(CANDIDATE_POOL)),
    journal_id=create_optional_field(STRING),
    result=create_optional_field(Nullable(RESULT)),
)
# What `Result.load` reads of a checkpoint.
CHECKPOINT_SUMMARY = Record(
    identity=IDENTITY,
    stopping_criteria=STOPPING_CRITERIA,
    run_state=Record(seed=SEED),
    journal_id=CHECKPOINT.fields["journal_id"],
    result=CHECKPOINT.fields["result"],
)
JOURNAL_RECORD = Record(
    is_strict=False,
    **_EVALUATION_COLUMNS,
    ids=Array(np.int64, "rows", 3),
    genomes=_GENOMES,
    scores=_SCORES,
    issued_counts=Array(np.int64, "rows"),
)
