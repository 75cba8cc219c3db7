"""A dict of spaces."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from raypga.spaces.base import Space
from raypga.spaces.composite import CompositeSpace, FixedValue


class DictSpace(CompositeSpace):
    """x is a dict with the keys of `spaces`. `create_dict` builds it from pairs of a key and a value."""

    def __init__(self, spaces: dict[Any, Space]) -> None:
        super().__init__(spaces.values())
        self.spaces = spaces
        self.create_dict: Callable[..., dict[Any, Any]] = dict
        self.named_segments = dict(zip(spaces, self.segments, strict=True))

    @property
    def has_records(self) -> bool:
        """Whether a jitted function accepts x."""
        return self.create_dict is not dict

    def decode_batch(self, genomes: np.ndarray) -> dict[Any, Any]:
        return {name: item.space.decode_batch(item.copy_words(genomes)) for name, item in self.named_segments.items()}

    def decode(self, genomes: np.ndarray) -> list[dict[Any, Any]]:
        if len(genomes) == 1:
            x, genes = self.create_dict(), genomes.view(np.float64)
            for name, segment in self.named_segments.items():
                space, offset = segment
                x[name] = (
                    space.decode_gene(genes.item(offset))
                    if space.is_scalar
                    else space.decode(segment.copy_words(genomes))[0]
                )
            return [x]
        columns = [segment.space.decode(segment.copy_words(genomes)) for segment in self.segments]
        return [self.create_dict(zip(self.spaces, values)) for values in zip(*columns, strict=True)]  # noqa: B905

    def encode(self, x: Any, *, clip: bool = False) -> np.ndarray:
        """x may omit a constant. A record is read as a dict."""
        if isinstance(x, np.void) and x.dtype.names:
            x = {name: x[name] for name in x.dtype.names}
        if not isinstance(x, Mapping) or x.keys() - self.spaces.keys():
            raise self.create_membership_error(x)
        if not all(name in x or isinstance(space, FixedValue) for name, space in self.spaces.items()):
            raise self.create_membership_error(x)
        words = [item.space.encode(x[name], clip=clip) for name, item in self.named_segments.items() if name in x]
        return np.concatenate([np.zeros(0, np.uint64), *words])

    def __repr__(self) -> str:
        return repr(self.spaces)
