"""How many rows a budget of bytes gives each shelf."""

from containers.machine import default_cache_size
from containers.schema import byte_size
from dataloader.graph.cache import Cache
from dataloader.runtime.cache.forecast import ShelfName
from dataloader.runtime.cache.shelf import fields_of

BOOKKEEPING_PER_ROW = 160
_NARROW_PARTS = 32  # a shelf gets about one of so many parts of the budget, however narrow


def row_cost(cache: Cache) -> int:
    """About what a frame takes of the budget, for a cache with a schema."""
    fields = fields_of(cache, cache.worth_keeping(None)).values()
    return sum(byte_size(field) + BOOKKEEPING_PER_ROW for field in fields)


def row_counts(widths: dict[ShelfName, int]) -> dict[ShelfName, int]:
    """Caches that have no size share the default one."""
    caches = {cache for cache, _ in widths}
    sharers = sum(cache.size is None for cache in caches)
    counts: dict[ShelfName, int] = {}
    for cache in caches:
        budget = default_cache_size() // sharers if cache.size is None else cache.size
        counts |= _shared_out(cache, budget, widths)
    return counts


def _shared_out(cache: Cache, budget: int, widths: dict[ShelfName, int]) -> dict[ShelfName, int]:
    """For the cache's shelves. Narrow ones get more rows, as small keys often reach further."""
    costs = {name: size + BOOKKEEPING_PER_ROW for name, size in widths.items() if name[0] is cache}
    least = 0 if cache.device_keys else sum(costs.values()) // _NARROW_PARTS
    weights, counts = {name: max(cost, least) for name, cost in costs.items()}, {}
    for name in sorted(costs, key=costs.__getitem__):  # the wide take what the narrow leave
        share = budget * weights[name] // sum(weights.values())
        counts[name] = min(share // costs[name], cache.bound)
        budget -= counts[name] * costs[name]
        del weights[name]
    return counts
