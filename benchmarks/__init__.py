"""Benchmarks: `python -m benchmarks --help`. docs/benchmarks.md has the method."""
