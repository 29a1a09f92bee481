"""Benchmarks of mcfast beside its peers: `python -m bench --help`. docs/benchmarks.md gives the method."""
