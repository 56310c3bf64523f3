"""One pass of a function over pieces of work, in the loader's workers."""

from collections.abc import Callable, Generator, Sequence, Sized
from dataclasses import dataclass
from typing import Any, TypeVar

from dataloader.dataset import Dataset
from dataloader.graph.mapping import function_name

T = TypeVar("T")


@dataclass(slots=True)
class _Sealed:
    """One leaf to the graph, which would else visit and copy every part of a result."""

    result: Any


def in_order(
    fn: Callable[[Any], T], pieces: Sequence[Sized], label: str, unit: str, workers: int | None
) -> Generator[T, None, None]:
    """`fn` of each piece, behind a progress bar."""
    from tqdm import tqdm

    def sealed(piece: Any) -> _Sealed:
        return _Sealed(fn(piece))

    sealed.__name__ = function_name(fn)  # which errors give as their stage
    work = Dataset.from_indexable(pieces).map(sealed)
    # A loader works ahead, so give it idle items there in place of a second pass.
    results = work.concat(Dataset.from_indexable(range(10**9)))
    total = sum(map(len, pieces))
    with (
        results.prefetch(workers if len(pieces) > 1 else 0) as loader,
        tqdm(desc=label, total=total, unit=f" {unit}", delay=1, leave=False) as bar,
    ):
        for piece, found in zip(pieces, loader, strict=False):
            bar.update(len(piece))
            yield found.result
