"""`framefeed check`."""

import json
import sys
from collections import Counter
from typing import Any

import click

from containers.tools.check import Checker, Problem
from dataloader.cli import common
from dataloader.pieces import in_order


@click.command(epilog="Example: framefeed check recordings/ --json")
@click.argument("path")
@common.store_options
@common.num_workers
@common.as_json
def check(path: str, store_options: dict[str, Any], num_workers: int | None, as_json: bool) -> None:
    """Decode all of the data set at PATH, and list every problem. Exits with 1 if there is one."""
    store = common.opened(path, store_options, allow_gaps=True, disk_cache=0)
    checker, frames = Checker(store), int(store.lengths.sum())
    problems = [] if store_options.get("allow_gaps") else checker.gaps()
    problems += checker.lacks() + checker.unreadable_keys
    for found in in_order(checker.check, checker.pieces(), "Checking", "frames", num_workers):
        problems += found
    # A fault in a column is met in each of its frames; the first one stands for all.
    firsts: dict[object, Problem] = {}
    for problem in problems:
        firsts.setdefault(problem.message if problem.kind == "checksum" else problem, problem)
    problems = list(firsts.values())
    if as_json:
        click.echo(json.dumps({"frames": frames, "problems": [p._asdict() for p in problems]}))
    else:
        for kind, message, sequence, frame in problems:
            where = "" if sequence is None else f"sequence {sequence}, frame {frame}: "
            click.echo(f"{kind}: {where}{message}")
        counts = ", ".join(f"{n} {kind}" for kind, n in Counter(p.kind for p in problems).items())
        click.echo(f"{frames:,} frames checked: {counts or 'no problems'}")
    sys.exit(1 if problems else 0)
