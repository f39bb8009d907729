"""Set up a virtual environment, and run a task in it. It needs only Python 3.11 or newer.

python dev.py example    train an MLP on scikit-learn's digits
python dev.py test       run the tests
python dev.py emulate    run the GPU tests on the real CuPy, with no GPU (needs Linux and g++)
python dev.py lint       run ruff and mypy
python dev.py bench      time everything beside its peers

Further arguments go to pytest.
"""

import hashlib
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
BASE = ROOT / ".venv"
EVERYTHING = ["--build-constraint", "build-constraints.txt", "-r", "requirements-dev.txt"]


def folder_of(environment, kind):
    return Path(sysconfig.get_path(kind, "venv", {"base": environment}))


def run(environment, *arguments):
    if status := subprocess.call([folder_of(environment, "scripts") / "python", *arguments], cwd=ROOT):
        sys.exit(status)


def install(environment, requirements):
    """Install once, and again when what is asked for changes. Each environment sees what the base has."""
    files = ["setup.cfg", *(name for name in requirements if name.endswith(".txt"))]
    wanted = repr([requirements, *((ROOT / name).read_bytes() for name in files)])
    done = environment / f"installed-{hashlib.sha256(wanted.encode()).hexdigest()[:16]}"
    if not done.exists():
        print(f"Installing into {environment}, which may take some minutes.", flush=True)
        venv.create(environment, with_pip=True, symlinks=os.name != "nt")
        if environment != BASE:
            inherited = f"{ROOT}\n{folder_of(BASE, 'purelib')}\n"
            (folder_of(environment, "purelib") / "base.pth").write_text(inherited)
        run(environment, "-m", "pip", "install", "--quiet", "pip>=25.3")  # for --build-constraint
        run(environment, "-m", "pip", "install", "--quiet", *requirements)
        done.touch()
    return environment


def base():
    return install(BASE, EVERYTHING)


def beside_base(name, requirements):
    base()
    return install(ROOT / f".venv-{name}", requirements)


def example(*arguments):
    run(install(BASE, ["-e", ".[examples]"]), "examples/digits_mlp.py", *arguments)


def test(*arguments):
    run(base(), "-m", "pytest", *arguments)


def emulate(*arguments):
    environment = beside_base("emulate", ["-r", "tests/hostgpu/requirements.txt"])
    run(environment, "-m", "tests.hostgpu.build")
    run(environment, "-m", "pytest", "-m", "gpu", "--numprocesses=auto", "--dist=worksteal", *arguments)


def lint(*arguments):
    for tool in ["ruff", "check"], ["ruff", "format", "--check"], ["mypy"]:
        run(base(), "-m", *tool, *arguments)


def bench(*arguments):
    run(base(), "-m", "bench", *arguments)


def main(name="", *arguments):
    tasks = {task.__name__: task for task in (example, test, emulate, lint, bench)}
    if name not in tasks:
        sys.exit(__doc__)
    tasks[name](*arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
