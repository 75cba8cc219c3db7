"""The order in which a stream gives its results to the search, which with the seed decides the answer."""

from __future__ import annotations

from typing import NamedTuple

from raypga.planning.plan import Plan


class Commit(NamedTuple):
    candidate_id: int
    issued_count: int  # How many candidates are issued before it, as far as the search can provide them.


class CommitOrder:
    """A fixed lag, a recorded order, or the order of completion, which also follows the end of a recorded one."""

    def __init__(self, plan: Plan) -> None:
        self._lag, self._first_wave_size = plan.lag, plan.first_wave_size
        self._commits = dict(enumerate(map(Commit, plan.order, plan.issued_counts)))
        self.is_free = plan.lag is None and not plan.order  # Whether it prescribes no commit at all.
        self._candidate_ids = set(plan.order)

    def has_commit(self, candidate_id: int) -> bool:
        return self._lag is not None or candidate_id in self._candidate_ids

    def get_commit(self, index: int) -> Commit | None:
        """Return the commit with this index, or None if it is whichever result arrives next."""
        if self._lag is None:
            return self._commits.get(index)
        return Commit(index, max(self._first_wave_size, index + self._lag))
