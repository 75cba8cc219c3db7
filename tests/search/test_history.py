"""The downsampled history."""

import numpy as np

from raypga.search.history import History


def test_history_is_downsampled_and_keeps_first_and_last_row():
    history = History()
    for step in range(20_001):
        history.append_row({"evaluations": step}, [])
    steps = history.get_columns()["evaluations"]
    assert 500 <= len(steps) <= 1001
    assert (steps[0], steps[-1], len(set(np.diff(steps[:-1])))) == (0, 20_000, 1)
