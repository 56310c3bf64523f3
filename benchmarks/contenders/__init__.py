"""One module for each contender, whose `batches(job)` yields without end and cleans up."""

from typing import NamedTuple


class Contender(NamedTuple):
    title: str
    package: str | None  # None for a yardstick, which loads no data
    modes: tuple[str, ...] = ("",)  # what `--all-modes` tries


CONTENDERS = {
    "framefeed": Contender("framefeed", "framefeed"),
    "torch": Contender("torch DataLoader", "torch", ("", "batches")),
    "grain": Contender("Grain", "grain", ("threads", "processes", "batches")),
    "spdl": Contender("SPDL", "spdl", ("windows", "batches")),
    "granular": Contender("granular", "granular", ("", "double-workers")),
    "lerobot": Contender("LeRobot", "lerobot", ("", "double-workers")),
    "floor": Contender("decoding alone", None),
    "bus": Contender("the bus alone", None),
    "step": Contender("the step alone", None),
}


def module_of(name: str) -> str:
    return name.partition(":")[0]


def title_of(name: str) -> str:
    module, _, mode = name.partition(":")
    return CONTENDERS[module].title + (f" ({mode})" if mode else "")
