"""SFC64, the random number generator of every kernel. Its state is four 64-bit words, stored with the deme."""

from __future__ import annotations

import math

import numpy as np

from raypga.jit.decorators import compile_kernel, compile_noalloc_kernel

U = np.uint64
RNGState = tuple[np.uint64, np.uint64, np.uint64, np.uint64]


def create_rng(seed: int, *key: int) -> np.ndarray:
    """Return the state of NumPy's `SFC64` for `SeedSequence(seed, spawn_key=key)`."""
    return np.random.SFC64(np.random.SeedSequence(seed, spawn_key=key)).state["state"]["state"]


@compile_noalloc_kernel(forceinline=True)
def load_rng_state(rng: np.ndarray) -> RNGState:
    """Return the state as a tuple, which a hot loop can keep in registers. The caller must store it back."""
    return rng[0], rng[1], rng[2], rng[3]


@compile_noalloc_kernel(forceinline=True)
def store_rng_state(rng_state: RNGState, rng: np.ndarray) -> None:
    rng[0], rng[1], rng[2], rng[3] = rng_state


@compile_noalloc_kernel(forceinline=True)
def draw_word(rng_state: RNGState) -> tuple[np.uint64, RNGState]:
    a, b, c, counter = rng_state
    word = a + b + counter
    return word, (b ^ (b >> U(11)), c + (c << U(3)), ((c << U(24)) | (c >> U(40))) + word, counter + U(1))


@compile_noalloc_kernel(forceinline=True)
def generate_word(rng: np.ndarray) -> np.uint64:
    word, rng_state = draw_word(load_rng_state(rng))
    store_rng_state(rng_state, rng)
    return word


@compile_noalloc_kernel
def reseed_rng(rng: np.ndarray, seed: np.uint64, index: int) -> None:
    """Overwrite `rng` with a state that depends only on `seed` and `index`."""
    rng[0], rng[1], rng[2], rng[3] = U(seed), U(index) * U(0x9E3779B97F4A7C15), U(0xBF58476D1CE4E5B9), U(1)
    for _ in range(12):  # The warm-up that SFC64 specifies.
        generate_word(rng)
    for word_index in range(4, len(rng)):  # NumPy's generator buffers a 32-bit half of a draw in these words.
        rng[word_index] = 0


@compile_kernel
def spawn_rng(generator: np.random.Generator) -> np.ndarray:
    """Return an SFC64 state seeded from `generator`, the NumPy generator that an operator receives."""
    rng = np.empty(4, np.uint64)
    reseed_rng(rng, U(generator.random() * 2.0**53), 0)
    return rng


@compile_noalloc_kernel(forceinline=True)
def draw_uniform(rng: np.ndarray) -> float:
    """Return a uniform float in [0, 1)."""
    return np.int64(generate_word(rng) >> U(11)) * 2.0**-53


@compile_noalloc_kernel(forceinline=True)
def scale_to_integer(half_word: np.uint64, count: int) -> int:
    """Map the low 32 bits of `half_word` to [0, count). The bias is below count / 2**32."""
    return np.int64(((half_word & U(0xFFFFFFFF)) * U(count)) >> U(32))  # type: ignore[return-value]


@compile_noalloc_kernel(forceinline=True)
def draw_integer(rng: np.ndarray, count: int) -> int:
    """Return a uniform integer in [0, count). Requires count < 2**32."""
    return scale_to_integer(generate_word(rng) >> U(32), count)


@compile_noalloc_kernel(forceinline=True)
def draw_distinct_pair(rng: np.ndarray, count: int) -> tuple[int, int]:
    """Return two distinct integers in [0, count), in ascending order. Requires count >= 2."""
    return scale_to_distinct_pair(generate_word(rng), count)


@compile_noalloc_kernel(forceinline=True)
def scale_to_distinct_pair(word: np.uint64, count: int) -> tuple[int, int]:
    first, second = scale_to_integer(word, count), scale_to_integer(word >> U(32), count - 1)
    second += second >= first
    return min(first, second), max(first, second)


@compile_noalloc_kernel
def draw_normal(rng: np.ndarray) -> float:
    """Return a standard normal value, by Marsaglia's polar method."""
    while True:
        x, y = 2.0 * draw_uniform(rng) - 1.0, 2.0 * draw_uniform(rng) - 1.0
        squared_radius = x * x + y * y
        if 0.0 < squared_radius < 1.0:
            return x * math.sqrt(-2.0 * math.log(squared_radius) / squared_radius)


@compile_noalloc_kernel(forceinline=True)
def compute_geometric_scale(rate: float) -> float:
    """Return the scale of the geometric distribution with success probability `rate`, for 0 < rate <= 1."""
    return 1.0 / math.log1p(-rate)


@compile_noalloc_kernel(forceinline=True)
def draw_geometric(rng: np.ndarray, scale: float) -> int:
    """Return the number of failures before the next success, so that a loop can skip directly to a rare event."""
    return int(min(math.log(1.0 - draw_uniform(rng)) * scale, 2.0**61))


@compile_noalloc_kernel
def draw_poisson(rng: np.ndarray, mean: float) -> int:
    """Return a Poisson value, by inversion outward from the mode. This takes about sqrt(mean) steps."""
    if mean <= 0.0:
        return 0
    low = high = int(mean)
    low_probability = high_probability = math.exp(low * math.log(mean) - mean - math.lgamma(low + 1.0))
    remaining, inverse_mean = draw_uniform(rng) - low_probability, 1.0 / mean
    while remaining >= 0.0 and high_probability > 1e-20:
        high += 1
        high_probability *= mean / high
        if remaining < high_probability:
            return high
        low_probability *= low * inverse_mean
        low -= 1
        remaining -= high_probability + low_probability
    return low if remaining < 0.0 else int(mean)


@compile_noalloc_kernel
def shuffle_array(rng: np.ndarray, items: np.ndarray) -> None:
    """Shuffle `items` in place by Fisher-Yates, with two swaps per random word."""
    for last_index in range(len(items) - 1, 0, -2):
        word = generate_word(rng)
        # Unsigned indices skip numba's negative-index check.
        index, other_index = U(last_index), U(scale_to_integer(word, last_index + 1))
        items[index], items[other_index] = items[other_index], items[index]
        index, other_index = U(last_index - 1), U(scale_to_integer(word >> U(32), last_index))
        items[index], items[other_index] = items[other_index], items[index]
