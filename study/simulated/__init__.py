"""Simulated traffic patterns: JSBSim's Cessna 172 under a scripted pilot."""

from .flight import fly
from .plan import MISTAKES, SKILLS

__all__ = ["MISTAKES", "SKILLS", "fly"]
