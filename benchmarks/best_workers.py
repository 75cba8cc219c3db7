"""The optimal worker count for one population: measured, and predicted by Eq 2 of Cantú-Paz and Goldberg.

The fitness sleeps, so that a small machine can simulate many workers.
"""

import time
from dataclasses import replace

import numpy as np
from harness import parse_options, print_table

import raypga
from raypga import theory

POPULATION = 192
# Every child is new, so that a generation is POPULATION evaluations, as in Eq 1.
ALGORITHM = raypga.GA(tournament=2, mutation_rate=0.25, elite=0)
KAPPA = {"master-slave": 1, "panmictic": 3}


def sleep_and_evaluate(x):
    time.sleep(1e-4)
    return float(x[0])


PROBLEM = raypga.Problem(sleep_and_evaluate, raypga.Binary(64), noisy=False)


def create_model(model_name, parts=None):
    return raypga.MasterSlave(POPULATION) if model_name == "master-slave" else raypga.Panmictic(POPULATION, parts)


def create_plan(model, worker_count, generation_count):
    keywords = {"algorithm": ALGORITHM, "max_generations": generation_count, "backend": "ray"}
    return raypga.plan(PROBLEM, model=model, workers=worker_count, **keywords)


def measure_generation_seconds(model_name, worker_count, generation_count):
    """Return the median seconds per generation on exactly `worker_count` workers, overriding the planner."""
    plan = create_plan(create_model(model_name, worker_count), worker_count, generation_count)
    forced_round = replace(
        plan.rounds[0],
        workers=worker_count,
        uses_remote_evaluation=model_name == "master-slave",
        caching=False,
        slices=(1, 1),
    )
    result = raypga.solve(
        PROBLEM,
        plan=replace(plan, rounds=(forced_round,)),
        backend="ray",
        workers=worker_count,
        max_generations=generation_count,
        seed=1,
        progress=False,
    )
    return float(np.median(np.diff(result.history["seconds"])))


def main():
    is_quick = parse_options(__doc__).quick
    worker_counts, generation_count = ([1, 2, 4, 8], 8) if is_quick else ([1, 2, 3, 4, 6, 8, 12, 16, 24], 15)
    with raypga.local_cluster(worker_counts[-1]):
        passes = [  # Several passes, so that a period of high load does not affect only one worker count.
            [
                [
                    measure_generation_seconds(model_name, worker_count, generation_count)
                    for worker_count in worker_counts
                ]
                for model_name in KAPPA
            ]
            for _ in range(1 if is_quick else 3)
        ]
        seconds = dict(zip(KAPPA, np.min(passes, axis=0), strict=True))
        plans = {
            model_name: create_plan(create_model(model_name), worker_counts[-1], generation_count)
            for model_name in KAPPA
        }

    rows = ([model_name, *(1e3 * value for value in values)] for model_name, values in seconds.items())
    print_table(f"Milliseconds per generation of {POPULATION}, by workers", ["model", *map(str, worker_counts)], rows)
    rows = []
    for model_name, plan in plans.items():
        best_count, costs = worker_counts[np.argmin(seconds[model_name])], plan.costs
        predicted_count = theory.optimal_processors(
            n=POPULATION, t_f=costs.t_f, t_c=costs.t_message, kappa=KAPPA[model_name]
        )
        planned_count = plan.model.parts if model_name == "panmictic" else plan.rounds[0].workers
        ratio = max(best_count / predicted_count, predicted_count / best_count)
        rows.append(
            [
                model_name,
                1e3 * costs.t_f,
                1e3 * costs.t_message,
                best_count,
                predicted_count,
                ratio,
                "at most 2",
                planned_count,
            ]
        )
    header = ["model", "T_f ms", "T_c ms", "measured best", "Eq 2", "ratio", "target", "planner's choice"]
    print_table(
        "The best number of workers. T_c is what each further worker adds to a round of messages",
        header,
        rows,
    )


if __name__ == "__main__":
    main()
