"""Replay of recordings through the engine, and its verification."""
