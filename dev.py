"""Set up this checkout in .venv, then run the command or the tests. It needs only Python 3.11 or later.

python dev.py run examples/data/torus.txt    Any arguments of the `raypga` command.
python dev.py test [PYTEST_ARGUMENTS]        By default all tests, in two processes.
python dev.py matrix [CELL] [PYTEST_ARGUMENTS]
                                             The same on three cells of Ray and numba versions: oldest, middle, newest.
                                             The environments are kept in .matrix, or in $RAYPGA_MATRIX_DIR.
python dev.py lint                           ruff, mypy and the import rules.
python dev.py install test lint              Only install, with these extras.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
DEFAULT_ENVIRONMENT = ROOT / ".venv"
DEFAULT_PYTEST_ARGUMENTS = ["--numprocesses=2", "--dist=loadgroup", "--no-loadscope-reorder"]
ISOLATION_SCRIPT = ROOT.parent / "shared" / "loopback-only"
# The oldest cell has the lower bounds of pyproject.toml.
MATRIX = {
    "oldest": ["ray==2.50.0", "numba==0.62.0"],
    "middle": ["ray==2.56.*", "numba==0.65.*"],
    "newest": ["ray==2.61.*", "numba==0.68.*"],
}


def get_program(name: str, environment: Path = DEFAULT_ENVIRONMENT) -> Path:
    return environment / ("Scripts" if os.name == "nt" else "bin") / name


def run_command(*command: str | Path, directory: Path | None = ROOT) -> int:
    process = subprocess.Popen(command, cwd=directory)
    while process.returncode is None:
        try:
            process.wait()
        except KeyboardInterrupt:
            continue  # The child process also received the signal, and has a result to print.
    return process.returncode


def exit_on_failure(exit_code: int) -> None:
    if exit_code:
        sys.exit(exit_code)


def install_extras(*extras: str, pins: tuple[str, ...] = (), environment: Path = DEFAULT_ENVIRONMENT) -> None:
    """Do nothing if the checkout, `pins` and pyproject.toml are unchanged, so that later calls need no network."""
    stamp_files, requirement = [environment / f"installed-{extra}" for extra in extras], f"[{','.join(extras)}]"
    stamp = repr((str(ROOT), pins)).encode() + (ROOT / "pyproject.toml").read_bytes()
    if all(file.exists() and file.read_bytes() == stamp for file in stamp_files):
        return
    print("Installing", f"raypga{requirement}", *pins, "in", environment, file=sys.stderr)
    if not list(environment.glob("*/pip*")):
        venv.create(environment, with_pip=True)
    python = get_program("python", environment)
    pip_arguments = ["install", "--quiet", "--no-compile", "--editable", f".{requirement}", *pins]
    exit_on_failure(run_command(python, "-m", "pip", *pip_arguments))
    compile_bytecode(environment, environment)
    for file in stamp_files:
        file.write_bytes(stamp)


def compile_bytecode(environment: Path, *directories: Path) -> None:
    """Use every core, where pip uses one. Without bytecode, as under PYTHONDONTWRITEBYTECODE, workers start slowly."""
    run_command(get_program("python", environment), "-W", "ignore", "-m", "compileall", "-qq", "-j0", *directories)


def run_tests(arguments: list[str], environment: Path = DEFAULT_ENVIRONMENT) -> int:
    """The tests start Ray, so they run in a loopback-only network namespace if `ISOLATION_SCRIPT` exists and works."""
    can_isolate = (
        os.access(ISOLATION_SCRIPT, os.X_OK)
        and subprocess.run([ISOLATION_SCRIPT, "true"], stderr=subprocess.DEVNULL).returncode == 0
    )
    prefix = [ISOLATION_SCRIPT] if can_isolate else []
    compile_bytecode(environment, ROOT / "raypga", ROOT / "topologies")
    return run_command(
        *prefix, get_program("python", environment), "-m", "pytest", *(arguments or DEFAULT_PYTEST_ARGUMENTS)
    )


def run_matrix(cells: list[str], arguments: list[str]) -> None:
    matrix_directory = Path(os.environ.get("RAYPGA_MATRIX_DIR") or ROOT / ".matrix").resolve()
    exit_codes = {}
    for cell in cells:
        install_extras("test", pins=tuple(MATRIX[cell]), environment=matrix_directory / cell)
        print(f"Testing {cell}:", *MATRIX[cell], flush=True)
        exit_codes[cell] = run_tests(arguments, matrix_directory / cell)
        if exit_codes[cell] == 2:  # pytest was interrupted.
            break
    for cell, exit_code in exit_codes.items():
        print(f"{cell} ({', '.join(MATRIX[cell])}): {'FAILED' if exit_code else 'passed'}")
    sys.exit(any(exit_codes.values()))


def main() -> None:
    match sys.argv[1:]:
        case []:
            sys.exit(__doc__)
        case ["install", *extras]:
            install_extras(*extras)
        case ["test", *arguments]:
            install_extras("test")
            sys.exit(run_tests(arguments))
        case ["matrix", cell, *arguments] if cell in MATRIX:
            run_matrix([cell], arguments)
        case ["matrix", *arguments]:
            run_matrix(list(MATRIX), arguments)
        case ["lint"]:
            install_extras("lint")
            for name, *arguments in (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]):
                exit_on_failure(run_command(get_program(name), *arguments))
        case arguments:
            install_extras("plot")
            sys.exit(run_command(get_program("raypga"), *arguments, directory=None))


if __name__ == "__main__":
    main()
