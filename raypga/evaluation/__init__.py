"""Evaluate candidates with the user's fitness, constraints and operators."""
