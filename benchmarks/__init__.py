"""Benchmarks that compare segviz with a baseline in the same run. See docs/performance.md.

Each group is a module with a function `run_benchmarks`. The module's docstring is the heading of
its table.
"""
