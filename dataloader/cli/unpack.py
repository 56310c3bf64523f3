"""`framefeed unpack`."""

import json
from typing import Any

import click

from containers.formats import local_path
from containers.index_map import Skips
from containers.tools.unpack import Unpacking
from dataloader.cli import common, conversion
from dataloader.pieces import in_order


@click.command(epilog="Example: framefeed unpack packed/ recordings/")
@click.argument("src")
@click.argument("dst")
@common.key_choice
@common.skip
@common.store_options
@common.num_workers
@common.as_json
def unpack(
    src: str,
    dst: str,
    keys: tuple[str, ...],
    exclude: tuple[str, ...],
    skip: Skips,
    store_options: dict[str, Any],
    num_workers: int | None,
    as_json: bool,
) -> None:
    """Write the data set at SRC as per-frame containers in the new folder DST. No value changes."""
    source = common.opened(src, store_options)
    store = conversion.chosen(source, keys, exclude, skip)
    unpacking = Unpacking(store, local_path(dst), skip)
    pieces = unpacking.begin()
    written = sum(in_order(unpacking.write, pieces, "Unpacking", "frames", num_workers))
    unpacking.finish()
    sequences, frames = len(store.lengths), int(store.lengths.sum())
    report = {"sequences": sequences, "frames": frames, "frames_written": written}
    report |= conversion.shortfalls(source, store, exclude)
    head = f"{dst} holds {frames:,} frames of {sequences:,} sequences ({written:,} new)."
    text = "\n".join([head, *conversion.shortfall_lines(report)])
    click.echo(json.dumps(report) if as_json else text)
