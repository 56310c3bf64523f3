"""Memory over a family of processes, and calls in a process that inherits none."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

import psutil

T = TypeVar("T")


def in_fresh_process(fn: Callable[..., T], *args: Any) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(fn, *args).result()


def family() -> list[psutil.Process]:
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def total_memory() -> int:
    """The proportional set size of this process and its children: shared pages count once."""
    sizes = (process.memory_full_info() for process in family())
    return sum(getattr(size, "pss", size.uss) for size in sizes)
