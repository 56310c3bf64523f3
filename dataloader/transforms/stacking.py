"""Our own transforms on stacked items, with the results that each would get alone."""

from __future__ import annotations  # or np.random would be imported by every worker

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from dataloader.transforms.base import Compose, PictureTransform, with_axes
from dataloader.transforms.normalizer import Normalizer
from dataloader.transforms.scene import Axes

# These treat each row of a batch as they would treat it alone. A user's subclass may not.
_CALLS = PictureTransform.__call__, Normalizer.__call__


class ForStacks:
    def __init__(self, steps: list[Any], axes: Axes) -> None:
        self._transform = with_axes(steps, axes._replace(batch=True))
        self._normalizers = [step for step in steps if isinstance(step, Normalizer)]

    @classmethod
    def of(cls, transform: Any, axes: Axes) -> ForStacks | None:
        """None unless all steps are ours."""
        steps = transform._steps if type(transform) is Compose else [transform]
        is_ours = all(type(step).__call__ in _CALLS for step in steps)
        return cls(steps, axes) if is_ours and axes.time is not None else None

    def __call__(
        self, items: Any, rngs: Iterable[np.random.Generator] | None, window_info: Any = None
    ) -> Any:
        for normalizer in self._normalizers:
            for key, (centre, _) in normalizer._scales.items():
                if key in items and items[key].ndim <= centre.ndim:  # it would take rows for data
                    raise ValueError(f"the statistics of {key!r} have too many axes")
        return self._transform(items, rngs and _Generators(rngs), window_info)


class _Generators:
    """Gives each row the draws that it would get alone."""

    def __init__(self, rngs: Iterable[np.random.Generator]) -> None:
        self._lazy_rngs = rngs

    @cached_property
    def _rngs(self) -> list[np.random.Generator]:
        return list(self._lazy_rngs)

    def random(self, shape: tuple[int, int, int]) -> np.ndarray:
        count, _, times = shape
        return np.concatenate([rng.random((count, 1, times)) for rng in self._rngs], axis=1)
