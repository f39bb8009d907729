"""Timings beside the fastest peers. `python -m bench` runs them all, and rewrites docs/performance.md."""
