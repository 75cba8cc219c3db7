"""A search that runs unchanged on a laptop and on a cluster: see docs/clusters.md."""

import argparse
from pathlib import Path

from simulator import compute_vibration

import raypga

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, help="the maximum worker count")
    parser.add_argument("--evaluations", type=int, default=2000)
    parser.add_argument("--plan", type=Path, help="repeat the run whose result is in this file")
    parser.add_argument("--out", type=Path, help="save the result here")
    options = parser.parse_args()

    result = raypga.minimize(
        compute_vibration,
        raypga.Real(0.1, 10, size=12),
        seed=1,
        max_evaluations=options.evaluations,
        workers=options.workers,
        plan=options.plan and raypga.Result.load(options.plan).plan,
    )
    print(result)
    if options.out:
        result.save(options.out)
