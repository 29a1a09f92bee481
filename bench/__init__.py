"""Benchmarks of mcfast beside its peers: `python -m bench --help`.
docs/benchmarks/method.md has the method.
"""
