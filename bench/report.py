"""A run's results, as the tables and the chart of docs/performance.md."""

import importlib.metadata
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from bench.job import BYTES, OURS, REFERENCES, SECONDS
from bench.jobs import TRAINING
from bench.models import TYPICAL

DOCS = Path(__file__).parent.parent / "docs"
MARK = "<!-- The benchmark command rewrites all that follows. -->"
HEADINGS = {SECONDS: "Time | Against the fastest peer", BYTES: "Memory | Against the leanest peer"}
CHARTED = (
    r"(float32|bfloat16) (317×316|3163×3162)|^(glorot|orthogonal (1024×1024|128×128)|sparse 1000×)"
    r"|GPT-2|Llama 1|XOR|warm"
)


class Row(NamedTuple):
    job: str
    unit: str
    figures: dict[str, float]

    @property
    def ours(self):
        return self.figures[OURS]

    @property
    def peers(self):
        return {who: figure for who, figure in self.figures.items() if who not in (OURS, *REFERENCES)}

    @property
    def lead(self):
        return min(self.peers.values()) / self.ours


def sections(run):
    figures = defaultdict(lambda: defaultdict(dict))
    for result in run["benchmarks"]:
        entry = result["extra_info"]
        row = figures[entry["section"]][entry["job"], entry.get("unit", SECONDS)]
        row[entry["who"]] = entry.get("figure", result["stats"]["median"])
    return {section: [Row(*job, by) for job, by in jobs.items()] for section, jobs in figures.items()}


def duration(seconds):
    unit, size = next(
        pair for pair in (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 0)) if seconds >= pair[1]
    )
    return f"{float(f'{seconds / (size or 1e-9):.3g}'):g} {unit}"


def line(row):
    fastest, *others = sorted(row.peers, key=row.peers.get)
    cells = [
        row.job,
        f"{row.ours / 1e6:.1f} MB" if row.unit == BYTES else duration(row.ours),
        f"**{row.lead:.2f}×** {fastest}" if row.lead < 10 else f"**{row.lead:.0f}×** {fastest}",
        ", ".join(f"{row.peers[who] / row.ours:.1f}× {who}" for who in others),
        ", ".join(f"{row.ours / row.figures[who]:.1f}× {who}" for who in REFERENCES if who in row.figures),
    ]
    return f"| {' | '.join(cells)} |"


def tables(run):
    cpu = run["machine_info"]["cpu"]
    vectors = "AVX-512" if "avx512f" in cpu.get("flags", ()) else "no AVX-512"
    packages = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("numpy", "torch", "jax"))
    python = run["machine_info"]["python_version"]
    parts = [f"{cpu['brand_raw']}, {cpu['count']} cores, {vectors}. Python {python}, {packages}."]
    for section, rows in sections(run).items():
        header = f"| Job | {HEADINGS[rows[0].unit]} | Against the others | As a multiple of |\n{'|---' * 5}|"
        parts.append("\n".join([f"### {section}\n", header, *map(line, rows)]))
    return "\n\n".join(parts) + "\n"


def chart(run):
    every, typical = sections(run), {model.name for model in TYPICAL}
    timed = [row for rows in every.values() for row in rows if row.unit == SECONDS]
    rows = [row for row in timed if re.search(CHARTED, row.job)]
    rows = [*rows, *(row for row in every[TRAINING] if row.job in typical)][::-1]
    figure = Figure(figsize=(9.5, 1 + 0.25 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        range(len(rows)), [row.lead for row in rows], color="#3b78b5", tick_label=[row.job for row in rows]
    )
    labels = [f"{row.lead:.1f}× {min(row.peers, key=row.peers.get)}" for row in rows]
    axes.bar_label(bars, labels, padding=3, fontsize=8)
    axes.axvline(1, color="grey", linewidth=0.8, zorder=0)
    axes.set(
        xscale="log",
        xlim=(0.5, 2.5 * max(row.lead for row in rows)),
        xlabel="speed, as a multiple of the fastest peer's",
    )
    axes.set_xticks(ticks := [1, 2, 5, 10, 20, 50], [f"{tick}×" for tick in ticks])
    axes.tick_params(labelsize=8.5)
    axes.margins(y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def write_docs(run):
    page = DOCS / "performance.md"
    prose = page.read_text(encoding="utf-8").partition(MARK)[0]
    page.write_text(f"{prose}{MARK}\n\n{tables(run)}", encoding="utf-8")
    chart(run).savefig(DOCS / "figures" / "performance.png", dpi=110)
