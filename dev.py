"""Set up a virtual environment in .venv, and run a task in it. It needs only Python 3.11 or newer.

python dev.py example    train an MLP on scikit-learn's digits
python dev.py test       run the tests; further arguments go to pytest
python dev.py lint       run ruff and mypy
python dev.py bench      time everything beside its peers; further arguments go to pytest
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
EVERYTHING = ["--build-constraint", "build-constraints.txt", "-r", "requirements-dev.txt"]
TASKS = {
    "example": (["-e", ".[examples]"], [["examples/digits_mlp.py"]]),
    "test": (EVERYTHING, [["-m", "pytest"]]),
    "lint": (EVERYTHING, [["-m", "ruff", "check"], ["-m", "ruff", "format", "--check"], ["-m", "mypy"]]),
    "bench": (EVERYTHING, [["-m", "bench"]]),
}


def run(*arguments):
    if status := subprocess.call([PYTHON, *arguments], cwd=ROOT):
        sys.exit(status)


def install(requirements):
    """Install once, and again when what is asked for changes."""
    wanted = repr(
        [requirements, *((ROOT / name).read_bytes() for name in ("setup.cfg", "requirements-dev.txt"))]
    )
    done = ENVIRONMENT / f"installed-{hashlib.sha256(wanted.encode()).hexdigest()[:16]}"
    if done.exists():
        return
    print(f"Installing into {ENVIRONMENT}, which may take some minutes.", flush=True)
    venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    run("-m", "pip", "install", "--quiet", "pip>=25.3")  # for --build-constraint
    run("-m", "pip", "install", "--quiet", *requirements)
    done.touch()


def main(task="", *arguments):
    if task not in TASKS:
        sys.exit(__doc__)
    requirements, commands = TASKS[task]
    install(requirements)
    for command in commands:
        run(*command, *arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
