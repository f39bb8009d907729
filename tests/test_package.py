"""The package installs, and its imports point downwards."""

import ast
import shutil
import subprocess
import sys

import pytest

from nnparams import glorot_uniform
from tests.support import ROOT, run_python

LAYERS = [
    {"scopes"},
    {"arguments", "devices", "dtypes", "tables", "threads"},
    {"buffers"},
    {"jit", "overwrites", "tensorfiles"},
    {"random"},
    {"autodiff", "init"},
    {"constructors"},
    {"nn", "optim"},
    {"checkpoint", "diagnostics"},
    {"compat", "interop"},
    {"__main__"},
]
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                dotted = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                if dotted.startswith("nnparams."):
                    yield dotted.split(".")[1]


def test_imports_point_downwards():
    package = ROOT / "nnparams"
    for path in set(package.rglob("*.py")) - {package / "__init__.py"}:
        own = path.relative_to(package).parts[0].removesuffix(".py")
        upwards = {part for part in imported_parts(path) if part != own and HEIGHTS[part] >= HEIGHTS[own]}
        assert not upwards, path


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_works_outside_the_checkout(source, tmp_path):
    def run(*command):
        subprocess.run(command, cwd=copy, check=True, capture_output=True)

    copy, site, pip = tmp_path / "copy", tmp_path / "site", (sys.executable, "-m", "pip")
    shutil.copytree(ROOT / "nnparams", copy / "nnparams", ignore=shutil.ignore_patterns("__pycache__"))
    for name in "setup.cfg", "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, copy)
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", "--no-build-isolation", ".")
        (requirement,) = copy.glob("*.whl")
    else:
        if not shutil.which("git"):
            pytest.skip("needs git")
        run("git", "init")
        run("git", "add", ".")
        run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Copy")
        requirement = f"git+{copy.as_uri()}"
    run(*pip, "install", "--no-deps", "--no-build-isolation", "--target", site, requirement)

    code = f"""
        import sys
        sys.path[0] = {str(site)!r}
        import nnparams, nnparams.compat.chainer, nnparams.interop
        weight = nnparams.glorot_uniform(3, 4, rng=1)
        (weight * weight / 2).sum().backward()
        print(nnparams.__file__, weight.grad.tobytes().hex(), sep="|")
    """
    origin, gradient = run_python(code).split("|")
    assert origin.startswith(str(site)) and (site / "nnparams" / "py.typed").exists()
    assert gradient == glorot_uniform(3, 4, rng=1).data.tobytes().hex()
