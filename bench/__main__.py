"""Run the benchmarks and print their tables. With no arguments for pytest, rewrite the docs too."""

import json
import sys
import tempfile
from pathlib import Path

import pytest

from bench import report


def main(arguments):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.json")
        quiet = ["-q", "--benchmark-quiet"]
        if status := pytest.main(
            [str(Path(__file__).parent), *quiet, f"--benchmark-json={path}", *arguments]
        ):
            return status
        run = json.loads(path.read_text())
    print(report.tables(run))
    if not arguments:
        report.write_docs(run)
    return 0


sys.exit(main(sys.argv[1:]))
