"""Compare this checkout with a git revision: seeded results must be identical, and speeds within a tolerance.

    python benchmarks/revisions.py seeded                  # every case
    python benchmarks/revisions.py seeded de/ '*/numba'    # cases that contain a substring or match a glob
    python benchmarks/revisions.py speed --revision HEAD~3

Each side runs in its own subprocess and uses only the public API, so the two may differ in every internal name.
The exit status is 1 if a result differs or a ratio exceeds the tolerance.
"""

import argparse
import fnmatch
import hashlib
import importlib.metadata
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import platformdirs

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
CHECKOUT = BENCHMARK_DIRECTORY.parent
CASES_SCRIPT = BENCHMARK_DIRECTORY / "revision_cases.py"
RELEASED_REVISION = "4f27a5c"
STARTUP_PROGRAMS = {
    "startup/import": "import raypga",
    "startup/first-call": (
        "import raypga; raypga.minimize(lambda x: x @ x, raypga.Real(-1, 1, 5), max_evaluations=1000, seed=1)"
    ),
}


def extract_revision(revision):
    """Return a cached directory that holds the packages of `revision`, and later their compiled kernels."""
    commit = subprocess.check_output(["git", "rev-parse", f"{revision}^{{commit}}"], cwd=CHECKOUT, text=True).strip()
    directory = platformdirs.user_cache_path("raypga") / "revisions" / commit
    if not directory.exists():
        directory.parent.mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output(["git", "archive", commit, "raypga", "topologies"], cwd=CHECKOUT)
        temporary_path = Path(tempfile.mkdtemp(dir=directory.parent))
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            tar.extractall(temporary_path, filter="data")
        temporary_path.rename(directory)
    return directory


def run_python(tree, cost_directory, *arguments):
    """Run Python with `raypga` imported from `tree`, and return its standard output."""
    environment = os.environ | {"PYTHONPATH": str(tree), "RAYPGA_CACHE_DIR": str(cost_directory)}
    return subprocess.check_output([sys.executable, *map(str, arguments)], cwd=tree, env=environment, text=True)


def run_cases(tree, command, names=()):
    with tempfile.TemporaryDirectory() as cost_directory:
        return json.loads(run_python(tree, cost_directory, CASES_SCRIPT, command, *names))


def select_names(names, patterns):
    for pattern in patterns:
        if not fnmatch.filter(names, f"*{pattern}*"):
            sys.exit(f"No case matches {pattern!r}. Use --list to print the case names.")
    return [name for name in names if any(fnmatch.fnmatch(name, f"*{pattern}*") for pattern in patterns or [""])]


def load_expected_digests(tree, names):
    """Return the revision's digests. They are cached for as long as the cases and the libraries are unchanged."""
    versions = [sys.version, *map(importlib.metadata.version, ("numba", "numpy", "scipy", "moocore"))]
    key = hashlib.sha256(CASES_SCRIPT.read_bytes() + repr(versions).encode()).hexdigest()[:16]
    path = tree / f"seeded-{key}.json"
    digests = json.loads(path.read_text()) if path.exists() else {}
    if missing_names := [name for name in names if name not in digests]:
        digests |= run_cases(tree, "seeded", missing_names)
        temporary_path = path.with_suffix(f".{os.getpid()}.tmp")
        temporary_path.write_text(json.dumps(digests))
        temporary_path.replace(path)
    return digests


def compare_seeded_results(tree, names, options):
    expected, actual = load_expected_digests(tree, names), run_cases(CHECKOUT, "seeded", names)
    mismatch_count = 0
    for name in names:
        fields = [field for field, digest in expected[name].items() if actual[name].get(field) != digest]
        if error := actual[name].get("error") or expected[name].get("error"):
            print(f"{name}: raised {error}")
        elif fields:
            print(f"{name}: differs in {', '.join(fields)}")
        mismatch_count += bool(error or fields)
    print(f"{len(names) - mismatch_count} of {len(names)} seeded cases are identical to {options.revision}.")
    return mismatch_count == 0


def measure_seconds(tree, names):
    """Return one timing of each case in `tree`. Start-up is timed after a run that has filled the caches."""
    in_process_names = [name for name in names if name not in STARTUP_PROGRAMS]
    seconds = run_cases(tree, "speed", in_process_names) if in_process_names else {}
    for name in STARTUP_PROGRAMS.keys() & set(names):
        with tempfile.TemporaryDirectory() as cost_directory:
            run_python(tree, cost_directory, "-c", STARTUP_PROGRAMS[name])
            start_time = time.perf_counter()
            run_python(tree, cost_directory, "-c", STARTUP_PROGRAMS[name])
            seconds[name] = time.perf_counter() - start_time
    return seconds


def compare_speeds(tree, names, options):
    revision_timings, checkout_timings = [], []
    sides = [(tree, revision_timings), (CHECKOUT, checkout_timings)]
    for _ in range(options.repeats):
        for side_tree, timings in sides:
            timings.append(measure_seconds(side_tree, names))
        sides.reverse()  # Neither side always runs first.
    print(f"| case | {options.revision} µs | checkout µs | ratio |\n|---|---|---|---|")
    ratios = []
    for name in names:
        baseline, current = (min(item[name] for item in timings) for timings in (revision_timings, checkout_timings))
        ratios.append(current / baseline)
        print(f"| {name} | {1e6 * baseline:,.2f} | {1e6 * current:,.2f} | {ratios[-1]:.3f} |")
    return max(ratios) <= 1 + options.tolerance


def main():
    comparisons = {"seeded": compare_seeded_results, "speed": compare_speeds}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=comparisons)
    parser.add_argument("patterns", nargs="*", help="substrings or globs of case names (default: every case)")
    parser.add_argument("--revision", default=RELEASED_REVISION, help="the baseline (default: %(default)s)")
    parser.add_argument("--list", action="store_true", help="print the selected case names and exit")
    parser.add_argument("--repeats", type=int, default=5, help="speed: processes per side (default: %(default)s)")
    parser.add_argument("--tolerance", type=float, default=0.05, help="speed: allowed slowdown (default: %(default)s)")
    options = parser.parse_intermixed_args()
    names = run_cases(CHECKOUT, "list")[options.command]
    names = select_names(names + list(STARTUP_PROGRAMS) if options.command == "speed" else names, options.patterns)
    if options.list:
        print("\n".join(names))
        return 0
    return 0 if comparisons[options.command](extract_revision(options.revision), names, options) else 1


if __name__ == "__main__":
    sys.exit(main())
