"""Steps on their way to becoming batches."""

import itertools
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from containers.keys import INFO
from dataloader.graph.node import Request
from dataloader.runtime.assembly import Assembly, Pieces
from dataloader.runtime.cache.claim import Claim
from dataloader.runtime.cache.forecast import Forecast
from dataloader.runtime.delivery import Delivery
from dataloader.runtime.schedule import Position, Schedule, Step
from dataloader.runtime.slots import Lease

IS_REPEAT, IS_SUBSTITUTE = f"{INFO}/is_repeat", f"{INFO}/is_substitute"


@dataclass(eq=False)
class Job:
    """One step, or a bundle of light ones, whose items lie one after another in a slot."""

    urgency: int
    steps: list[Step]
    request: Request
    assembly: Assembly
    claims: list[Claim]
    is_first: bool = False  # of its stream, so that the loop is waiting for it
    owed: int = 0  # tasks not yet answered
    is_sent: bool = False  # whether all of its tasks are
    lease: Lease | None = None
    pieces: Pieces = field(default_factory=list)
    errors: dict[int, BaseException] = field(default_factory=dict)  # by first row
    substituted: dict[int, str] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    hits: list[int] | None = None  # in the cache, by step

    @property
    def edges(self) -> list[int]:
        """The first row of each step, and the row after the last."""
        return list(itertools.accumulate((len(step.request) for step in self.steps), initial=0))

    @property
    def is_done(self) -> bool:
        return self.is_sent and not self.owed

    def outcomes(self, delivery: Delivery) -> list["Outcome"]:
        """Of a job that has succeeded. The last one takes over the claims."""
        assert self.lease is not None
        spans = [slice(*pair) for pair in itertools.pairwise(self.edges)]
        repeats = [
            row
            for step, span in zip(self.steps, spans, strict=True)
            for row in range(span.stop - step.repeats, span.stop)
        ]
        flagged = {IS_REPEAT: repeats, IS_SUBSTITUTE: list(self.substituted)}
        if len(spans) > 1:
            delivery = delivery.for_bundle(
                (self.assembly.slot_size or 0) // self.assembly.most_steps
            )
        with delivery.cutting(self.lease) as cut:
            results = self.assembly.results(self.lease, self.pieces, flagged, spans, cut)
        outcomes = [
            Outcome(step, self.assembly, delivery, result, self.lease, hits)
            for step, result, hits in zip(
                self.steps, results, self.hits or [0] * len(spans), strict=True
            )
        ]
        for row, reason in self.substituted.items():
            at = next(at for at, span in enumerate(spans) if row < span.stop)
            outcomes[at].substituted[row - spans[at].start] = reason
        outcomes[-1].claims = self.claims
        return outcomes


@dataclass(eq=False, slots=True)
class Outcome:
    """What came of one step: views of its slot, or an error."""

    step: Step
    assembly: Assembly
    delivery: Delivery
    result: Any = None
    lease: Lease | None = None
    hits: int = 0
    claims: list[Claim] = field(default_factory=list)  # on the device's rows that it refers to
    errors: list[BaseException] = field(default_factory=list)
    substituted: dict[int, str] = field(default_factory=dict)
    staged: Any = None  # the batch, already on its way to the device


class Stream:
    """The steps from one position on, through the end of the epoch and beyond."""

    def __init__(self, schedule: Schedule, start: Position) -> None:
        self.position = start
        self.steps = schedule.steps(start)
        self.jobs: deque[Job] = deque()
        self.outcomes: deque[Outcome] = deque()
        self.forecast: Forecast | None = None
        self.is_new = True  # until its first job is sent
        self.items = 0  # in its jobs so far
        self.done = 0  # jobs
        self.bundle = 1  # steps in the next job

    def coming(self) -> Iterator[Step]:
        """The steps, without using them up."""
        self.steps, ahead = itertools.tee(self.steps)
        return ahead
