"""A progress bar that shows only on a terminal, and only when the work turns out to be long."""

from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from containers.machine import usable_cores

T = TypeVar("T")
R = TypeVar("R")


def progress(items: Collection[T], label: str, unit: str) -> Iterator[T]:
    from tqdm import tqdm

    return iter(tqdm(items, label, unit=f" {unit}", delay=2, leave=False, disable=None))


def survey(look: Callable[[T], R], files: Collection[T]) -> list[R | Exception]:
    """`look` at each file, on threads. A damaged file gives its error in place of a result."""

    def attempt(file: T) -> R | Exception:
        try:
            return look(file)
        except ValueError as error:
            return error

    threads = ThreadPoolExecutor(min(usable_cores(), 16))
    try:
        futures = [threads.submit(attempt, file) for file in files]
        return [future.result() for future in progress(futures, "Indexing", "files")]
    finally:
        threads.shutdown(cancel_futures=True)
