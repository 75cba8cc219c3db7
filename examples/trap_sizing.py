"""Cantu-Paz and Goldberg's trap experiment: does the gambler's ruin predict what a population achieves?

`raypga reproduce` draws the papers' full figures.
"""

import numpy as np

import raypga
from raypga import theory

trap = raypga.problems.Trap(blocks=20, order=4)
reference_ga = raypga.GA(tournament=2, crossover="two_point", crossover_rate=1, mutation_rate=0, elite=0)
p = theory.decision_probability(d=1, variance=trap.blocks.variance, m=20)

print("population   fraction of correct blocks: predicted, measured")
for size in (20, 50, 100, 200):
    model = raypga.MasterSlave(population=size)
    runs = [raypga.solve(trap, algorithm=reference_ga, model=model, seed=seed) for seed in range(30)]
    measured = np.mean([trap.quality(run.populations[0]).mean() for run in runs])
    print(f"{size:10} {theory.success_probability(n=size, k=4, p=p):39.2f} {measured:9.2f}")

# The inverse problem: specify the quality, and raypga derives the population size.
runs = [raypga.solve(trap, quality=0.8, confidence=0.9, seed=seed) for seed in range(50)]
success_count = sum(trap.quality(run.x) >= 0.8 for run in runs)
print(f"\n{runs[0].plan}\n{success_count} of {len(runs)} runs had at least 80% correct blocks")
