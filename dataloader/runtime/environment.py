"""The environment of worker processes, by which native libraries are tuned."""

import os

from dataloader.graph.cache import Cache
from dataloader.graph.node import Node

_THREAD_LIMITS = ("OMP", "MKL", "OPENBLAS", "NUMEXPR", "NUMBA", "BLOSC")
_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in _THREAD_LIMITS} | {
    "OPENCV_FOR_THREADS_NUM": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
}
# Keeps freed arrays in the heap, where the next ones cost no page faults: those below the first
# size, up to the second in all.
HEAP_ARRAY, HEAP_TOTAL = 32 << 20, 128 << 20
_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(HEAP_ARRAY), "MALLOC_TRIM_THRESHOLD_": str(HEAP_TOTAL)}
# Has glibc on x86 write copies of over 80 KiB past the processor's caches, which spares reading
# the destination first. That pays only if the worker does not go on to use the copy.
_STREAMING_COPIES = {
    "GLIBC_TUNABLES": f"glibc.cpu.x86_non_temporal_threshold={80 << 10}:"
    f"glibc.cpu.x86_rep_movsb_threshold={1 << 30}"
}


def environment_for(root: Node) -> dict[str, str]:
    """The user's own settings win, except for threads."""
    has_cache = any(isinstance(node, Cache) and node.size != 0 for node in root.walk())
    copies_to_slots = has_cache and root.schema is not None
    return _MALLOC | (_STREAMING_COPIES if copies_to_slots else {}) | os.environ | _ONE_THREAD
