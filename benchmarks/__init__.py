"""Timings and accuracy beside the peers. docs/benchmarks.md holds the current figures."""
