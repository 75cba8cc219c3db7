"""Functions of bits, all maximised, and two mutation-only algorithms that accept ties."""

import numba
import numpy as np

PBO_BIT_COUNT = 100


def create_pbo_function(number: int):
    import ioh

    return ioh.get_problem(number, 1, PBO_BIT_COUNT, ioh.ProblemClass.PBO)


def run_one_plus_one(
    f, bit_count: int, evaluation_count: int, seed: int, is_heavy_tailed: bool, target: float
) -> float:
    """The (1+1)-EA with rate 1/n, or the fast GA, whose rate is k/n with k from a power law of exponent 1.5.

    A mutation that would flip no bit is drawn again.
    """
    rng, factors = np.random.default_rng(seed), np.arange(1, bit_count // 2 + 1 if is_heavy_tailed else 2)
    rates = rng.choice(factors, 2 * evaluation_count, p=factors**-1.5 / (factors**-1.5).sum()) / bit_count
    masks = rng.random((len(rates), bit_count), np.float32) < rates[:, None]
    x = rng.integers(2, size=bit_count)
    value = f(x)
    for mask in masks[masks.any(axis=1)][: evaluation_count - 1]:
        if value >= target:
            break
        candidate = x ^ mask
        if (new_value := f(candidate)) >= value:
            x, value = candidate, new_value
    return value


@numba.njit(cache=True)
def compute_nk_value(x, neighbours, tables):
    total = 0.0
    for gene in range(len(x)):
        index = 0
        for neighbour in neighbours[gene]:
            index = 2 * index + x[neighbour]
        total += tables[gene, index]
    return total


@numba.njit(cache=True)
def compute_trap_value(x, blocks):
    total = 0
    for block in blocks:
        count = 0
        for gene in block:
            count += x[gene]
        total += len(block) if count == len(block) else len(block) - 1 - count
    return total


@numba.njit(cache=True)
def compute_negative_information_criterion(x, products, row_count):
    """Of least squares on the selected features. `products` is the Gram matrix, with the response last."""
    indices = np.append(np.flatnonzero(x), len(x))
    factor = np.linalg.cholesky(products[indices][:, indices])
    return -row_count * np.log(factor[-1, -1] ** 2 / row_count) - np.log(row_count) * len(indices)


def create_bit_problems(seed: int) -> dict:
    """Return the function, the bit count, the arguments and the budget of each problem."""
    rng = np.random.default_rng(seed)
    random_neighbours = np.array([[gene, *rng.choice(np.delete(range(100), gene), 4, False)] for gene in range(100)])
    adjacent_neighbours = rng.permutation(100)[(np.arange(100)[:, None] + np.arange(5)) % 100]
    features = rng.normal(size=(120, 10)) @ rng.normal(size=(10, 60)) + rng.normal(size=(120, 60))
    data = np.column_stack([features, features[:, :15] @ rng.normal(size=15) + 3 * rng.normal(size=120)])
    return {
        "NK, random neighbours": (compute_nk_value, 100, (random_neighbours, rng.random((100, 32))), 300_000),
        "NK, shuffled ring": (compute_nk_value, 100, (adjacent_neighbours, rng.random((100, 32))), 300_000),
        "shuffled traps, 25 of 4 bits": (compute_trap_value, 100, (rng.permutation(100).reshape(-1, 4),), 50_000),
        "shuffled traps, 30 of 5 bits": (compute_trap_value, 150, (rng.permutation(150).reshape(-1, 5),), 300_000),
        "feature selection": (compute_negative_information_criterion, 60, (data.T @ data, 120), 2_000),
    }
