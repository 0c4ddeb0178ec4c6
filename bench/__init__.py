"""Benchmarks. `python -m bench --help` races aioucx against its peers."""
