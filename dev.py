"""Set up a virtual environment, and run a task in it. It needs only Python 3.11 or newer.

python dev.py example    train an MLP on scikit-learn's digits
python dev.py test       run the tests
python dev.py emulate    run the GPU tests on the real CuPy, with no GPU (needs Linux and g++)
python dev.py floors     run the core tests on the oldest releases that setup.cfg allows
python dev.py lint       run ruff and mypy
python dev.py bench      time everything beside its peers

Further arguments go to pytest.
"""

import configparser
import hashlib
import os
import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
BASE = ROOT / ".venv"
EVERYTHING = ["--build-constraint", "build-constraints.txt", "-r", "requirements-dev.txt"]
NOT_CORE = ["compat", "interop/test_torch*", "test_docs.py", "test_examples.py", "test_package.py"]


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
            # Python reads such files by name, so what a task adds by its own comes first.
            (folder_of(environment, "purelib") / "zz-base.pth").write_text(inherited)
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


def floors(*arguments):
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    extras = setup["options.extras_require"]
    ranges = " ".join([setup["options"]["install_requires"], extras["jax"], extras["dask"]])
    oldest = [re.sub(r">=([\d.]+).*", r"==\1", requirement) for requirement in ranges.split()]
    # The tests' clients of JAX and Dask are named so that pip finds releases of them that fit.
    environment = beside_base("floors", ["--upgrade", "--no-warn-conflicts", *oldest, "flax", "distributed"])
    run(environment, "-m", "pytest", *(f"--ignore-glob=tests/{name}" for name in NOT_CORE), *arguments)


def lint(*arguments):
    for tool in ["ruff", "check"], ["ruff", "format", "--check"], ["mypy"]:
        run(base(), "-m", *tool, *arguments)


def bench(*arguments):
    run(base(), "-m", "bench", *arguments)


def main(name="", *arguments):
    tasks = {task.__name__: task for task in (example, test, emulate, floors, lint, bench)}
    if name not in tasks:
        sys.exit(__doc__)
    tasks[name](*arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
