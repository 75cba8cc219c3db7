"""The travelling salesman problem: readers, distances, local search and edge assembly crossover."""
