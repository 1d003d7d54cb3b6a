"""Timings beside stated baselines. `python -m benchmarks --help` lists them, and docs/speed.md holds the figures."""
