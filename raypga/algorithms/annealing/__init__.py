"""Simulated annealing that learns its temperature, its moves and its penalty."""
