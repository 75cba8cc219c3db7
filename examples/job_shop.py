"""Schedule six jobs on six machines: Fisher and Thompson's instance, whose shortest makespan is 55."""

import numpy as np

import raypga

# Each job's steps in order, as (machine, duration).
JOBS = [
    [(2, 1), (0, 3), (1, 6), (3, 7), (5, 3), (4, 6)],
    [(1, 8), (2, 5), (4, 10), (5, 10), (0, 10), (3, 4)],
    [(2, 5), (3, 4), (5, 8), (0, 9), (1, 1), (4, 7)],
    [(1, 5), (0, 5), (2, 5), (3, 3), (4, 8), (5, 9)],
    [(2, 9), (1, 3), (4, 5), (5, 4), (0, 3), (3, 1)],
    [(1, 3), (3, 3), (5, 9), (0, 10), (4, 4), (2, 1)],
]
MACHINE_COUNT = 6


def decode_schedule(permutation):
    """Item i denotes the next step of job i % 6, so that every permutation is a valid schedule."""
    steps = [iter(job) for job in JOBS]
    job_ready_times, machine_ready_times = [0] * len(JOBS), [0] * MACHINE_COUNT
    for job in (permutation % len(JOBS)).tolist():
        machine, duration = next(steps[job])
        start = max(job_ready_times[job], machine_ready_times[machine])
        job_ready_times[job] = machine_ready_times[machine] = start + duration
        yield job, machine, start, start + duration


def compute_makespan(permutation):
    return max(end for *_, end in decode_schedule(permutation))


result = raypga.minimize(compute_makespan, raypga.Permutation(36), seed=1, target=55, max_evaluations=200_000)

print(result)
chart = np.full((MACHINE_COUNT, int(result.fun)), ".")
for job, machine, start, end in decode_schedule(result.x):
    chart[machine, start:end] = "ABCDEF"[job]
for machine, row in enumerate(chart):
    print(f"machine {machine}  {''.join(row)}")
