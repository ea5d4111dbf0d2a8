"""Runs other projects' test suites against tensorc. See `python -m conformance --help`."""
