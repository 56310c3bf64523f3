"""One pass of a function over pieces of work, in the loader's workers."""

from collections.abc import Callable, Generator, Sequence, Sized
from typing import Any, TypeVar

from dataloader.dataset import Dataset

T = TypeVar("T")


def in_order(
    fn: Callable[[Any], T], pieces: Sequence[Sized], label: str, unit: str, workers: int | None
) -> Generator[T, None, None]:
    """`fn` of each piece, behind a progress bar."""
    from tqdm import tqdm

    # A loader works ahead, so give it idle items there in place of a second pass.
    results = Dataset.from_indexable(pieces).map(fn).concat(Dataset.from_indexable(range(10**9)))
    total = sum(map(len, pieces))
    with (
        results.prefetch(workers if len(pieces) > 1 else 0) as loader,
        tqdm(desc=label, total=total, unit=f" {unit}", delay=1, leave=False) as bar,
    ):
        for piece, result in zip(pieces, loader, strict=False):
            bar.update(len(piece))
            yield result
