"""How the sources of a mixture share one budget."""

from collections.abc import Sequence


def shared_by_weight(total: int, weights: Sequence[int], *stages: Sequence[int]) -> list[int]:
    """Each stage has a limit for each source. None passes it until all have reached theirs."""
    shares = [0] * len(weights)
    for limits in [*stages, [total] * len(weights)]:
        room = {at: max(limits[at] - shares[at], 0) for at, weight in enumerate(weights) if weight}
        waiting = sum(weights)
        for at in sorted(room, key=lambda at: room[at] / weights[at]):
            shares[at] += min((total - sum(shares)) * weights[at] // waiting, room[at])
            waiting -= weights[at]
    return shares
