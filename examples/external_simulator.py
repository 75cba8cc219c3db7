"""Tune a controller with an external program that sometimes fails and sometimes hangs.

Stop it with Ctrl-C and start it again: it resumes from controller.ckpt. Delete that file to start a new run.
"""

import subprocess
import sys

import raypga

# A placeholder for your executable: it simulates a cart under PID control and prints the total tracking error.
PROGRAM = """
import sys, time
p, i, d = map(float, sys.argv[1:])
if i > 9:
    time.sleep(3600)
position = speed = force = total = cost = 0.0
for _ in range(1000):
    error = 1 - position
    total += 0.01 * error
    force += 0.05 * (p * error + i * total - d * speed - force)
    speed += 0.01 * (force - 0.5)
    position += 0.01 * speed
    cost += 0.01 * abs(error)
sys.exit("unstable") if cost > 100 else print(cost)
"""


def measure_tracking_error(gains):
    command = [sys.executable, "-S", "-c", PROGRAM, *map(str, gains)]
    return float(subprocess.run(command, capture_output=True, check=True).stdout)


result = raypga.minimize(
    measure_tracking_error,
    [(0, 20), (0, 10), (0, 10)],
    timeout=1,  # In seconds. A timeout kills the worker and the program that it started.
    on_error="worst",
    checkpoint="controller.ckpt",
    workers=2,
    seed=1,
    max_evaluations=80,
)

print(result)
