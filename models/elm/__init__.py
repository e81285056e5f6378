"""Intention by an extreme learning machine."""
