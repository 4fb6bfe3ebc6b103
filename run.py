"""Installs the project into virtual environments if needed, then runs the demo, the tests or the checks.

python3 run.py demo|test|check [arguments for isareg demo, pytest or mypy]
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENGINE_ENVIRONMENT = ROOT / ".venv"
# The slicer-core wheel has no build for the engine's Python, so the scene tests run on Slicer's.
SLICER_ENVIRONMENT = ROOT / ".venv-slicer"
SLICER_PYTHON_VERSION = "3.12"
# The scene tests, and the file readers, whose behaviour depends on SimpleITK's version.
SLICER_TEST_DIRECTORIES = (Path("Testing/ISARegistrationLib"), Path("Testing/isareg/io"))
_NO_TESTS_COLLECTED = 5


def get_python(environment: Path) -> Path:
    return environment / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def run_module(environment: Path, *arguments: str | Path, **variables: str) -> int:
    """Runs `python -m arguments` in `environment` with extra environment `variables`; returns its status."""
    return subprocess.call([get_python(environment), "-m", *arguments], cwd=ROOT, env=os.environ | variables)


def exit_on_failure(status: int) -> None:
    if status:
        sys.exit(status)


def create_engine_environment() -> None:
    """Creates ENGINE_ENVIRONMENT from the running interpreter, with uv in it."""
    marker = ENGINE_ENVIRONMENT / "created-by"
    if not marker.exists() or marker.read_text("utf-8") != sys.version:
        venv.create(ENGINE_ENVIRONMENT, clear=True, with_pip=True, symlinks=os.name != "nt")
        exit_on_failure(run_module(ENGINE_ENVIRONMENT, "pip", "install", "--quiet", "uv"))
        marker.write_text(sys.version, "utf-8")


def create_slicer_environment() -> bool:
    """Returns whether SLICER_ENVIRONMENT exists. uv finds its interpreter, or else downloads one."""
    if get_python(SLICER_ENVIRONMENT).exists():
        return True
    arguments = ("uv", "venv", "--clear", "--python", SLICER_PYTHON_VERSION, SLICER_ENVIRONMENT)
    # A pyenv shim runs only if its version is selected.
    return run_module(ENGINE_ENVIRONMENT, *arguments, PYENV_VERSION=SLICER_PYTHON_VERSION) == 0


def install_project(environment: Path, extra: str, *groups: str) -> int:
    """Installs the project with `extra` and the dependency `groups`, unless pyproject.toml is unchanged."""
    requirements = (ROOT / "pyproject.toml").read_bytes()
    marker = environment / "-".join(("installed", extra, *groups))
    if marker.exists() and marker.read_bytes() == requirements:
        return 0
    arguments = ["--python", str(get_python(environment)), "--compile-bytecode", "--editable", f".[{extra}]"]
    arguments += [f"--group={group}" for group in groups]
    status = run_module(ENGINE_ENVIRONMENT, "uv", "pip", "install", *arguments)
    if status == 0:
        marker.write_bytes(requirements)
    return status


def run_demo(*arguments: str) -> None:
    exit_on_failure(install_project(ENGINE_ENVIRONMENT, "demo"))
    exit_on_failure(run_module(ENGINE_ENVIRONMENT, "isareg", "demo", *arguments))


def run_tests(*arguments: str) -> None:
    """Runs pytest in each environment. Test paths among `arguments` go to the environment that owns them."""
    paths = [argument for argument in arguments if argument.startswith("Testing")]
    flags = [argument for argument in arguments if argument not in paths]
    engine_paths = [path for path in paths if not Path(path).is_relative_to(SLICER_TEST_DIRECTORIES[0])]
    slicer_paths = [path for path in paths if path not in engine_paths] if paths else SLICER_TEST_DIRECTORIES
    statuses = []
    if engine_paths or not paths:
        exit_on_failure(install_project(ENGINE_ENVIRONMENT, "cluster,demo", "dev"))
        ignored = f"--ignore={SLICER_TEST_DIRECTORIES[0]}"
        statuses.append(run_module(ENGINE_ENVIRONMENT, "pytest", ignored, *engine_paths, *flags))
    if slicer_paths:
        if create_slicer_environment() and install_project(SLICER_ENVIRONMENT, "demo", "slicer") == 0:
            statuses.append(run_module(SLICER_ENVIRONMENT, "pytest", *slicer_paths, *flags))
        else:
            print(  # noqa: T201
                f"NOT RUN: the tests in {SLICER_TEST_DIRECTORIES[0]}. They need Python "
                f"{SLICER_PYTHON_VERSION} with the slicer-core wheel, which could not be set up (see above).",
                file=sys.stderr,
            )
            statuses.append(1 if os.environ.get("CI") else 0)
    # A filter such as -k may leave one of the environments without tests.
    exit_on_failure(max((status for status in statuses if status != _NO_TESTS_COLLECTED), default=1))


def run_checks(*arguments: str) -> None:
    exit_on_failure(install_project(ENGINE_ENVIRONMENT, "cluster,demo", "dev"))
    for command in (("ruff", "check"), ("ruff", "format", "--check"), ("mypy", *arguments)):
        exit_on_failure(run_module(ENGINE_ENVIRONMENT, *command))
    # import-linter has no __main__ module, only a console script.
    lint_imports = get_python(ENGINE_ENVIRONMENT).with_name("lint-imports")
    exit_on_failure(subprocess.call([lint_imports, "--no-cache"], cwd=ROOT))


TASKS = {"demo": run_demo, "test": run_tests, "check": run_checks}

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    create_engine_environment()
    TASKS[sys.argv[1]](*sys.argv[2:])
