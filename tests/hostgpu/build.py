"""Builds CuPy from its source package, with no CUDA, into the running virtual environment."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

VERSION = "14.2.0"  # the last release that can be built on stubs in place of CUDA
SHA256 = "cfed725e612178cfbdbf62f4a3a598b60edecbbca718c0d4580c21a16ae4a62c"
FOLDER = Path(sys.prefix, "cupy-build")
SOURCE = FOLDER / f"cupy-{VERSION}"
EDITS = [
    # Look the driver and NVRTC up among the libraries that are already loaded.
    ("cupy_backends/cuda/_softlink.pyx", "if libname is None and handle == 0:", "if False:"),
    # Call all host memory unpinned.
    ("cupy_backends/cuda/api/runtime.pyx", "raise ValueError('Fetching memory unsupported.')", "return 0"),
    (
        "cupy/__init__.py",
        "import numpy as _numpy\n",
        "import numpy as _numpy\nfrom tests.hostgpu import driver as _driver, libraries as _libraries\n"
        "_driver.start()\n",
    ),
    (
        "cupy/__init__.py",
        'testing = _lazy_import("cupy.testing")\n',
        'testing = _lazy_import("cupy.testing")\n_libraries.install()\n',
    ),
]
SETTINGS = {
    "CUPY_INSTALL_USE_STUB": "1",
    "CUPY_NUM_BUILD_JOBS": str(os.cpu_count()),
    **dict.fromkeys(["CFLAGS", "CXXFLAGS"], "-O0 -g0 -w"),
}


def run(*arguments, cwd):
    done = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=os.environ | SETTINGS, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stdout + done.stderr)


def fetch():
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    (FOLDER / "sdist.txt").write_text(f"cupy=={VERSION} --hash=sha256:{SHA256}")
    options = "--no-deps", "--no-binary=cupy", "--no-build-isolation"
    run("-m", "pip", "download", *options, "-r", "sdist.txt", cwd=FOLDER)
    with tarfile.open(f"{SOURCE}.tar.gz") as archive:
        archive.extractall(FOLDER, filter="data")


def edit():
    for name, old, new in EDITS:
        text = (SOURCE / name).read_text(encoding="utf-8")
        assert old in text, f"{name} lacks {old!r}"
        (SOURCE / name).write_text(text.replace(old, new), encoding="utf-8")


def main():
    """Build once, and again when this file changes."""
    recipe, built = Path(__file__).read_bytes(), FOLDER / "built-by"
    if built.exists() and built.read_bytes() == recipe:
        return
    print(f"Building CuPy {VERSION} in {FOLDER}, which takes some minutes.", flush=True)
    fetch()
    edit()
    run("setup.py", "build_ext", "--inplace", cwd=SOURCE)
    Path(sysconfig.get_path("purelib"), "cupy.pth").write_text(f"{SOURCE}\n")
    built.write_bytes(recipe)


if __name__ == "__main__":
    main()
