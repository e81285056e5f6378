"""Parallel execution and caching."""
