"""`framefeed unpack`."""

import json
from typing import Any

import click

from containers.formats import local_path
from containers.formats.views.selection import choose
from containers.tools.unpack import Unpacking
from dataloader.cli import common
from dataloader.pieces import in_order


@click.command(epilog="Example: framefeed unpack packed/ recordings/")
@click.argument("src")
@click.argument("dst")
@common.key_choice
@common.store_options
@common.num_workers
@common.as_json
def unpack(
    src: str,
    dst: str,
    keys: tuple[str, ...],
    exclude: tuple[str, ...],
    store_options: dict[str, Any],
    num_workers: int | None,
    as_json: bool,
) -> None:
    """Write the data set at SRC, without loss, as per-frame containers in the new folder DST."""
    store = choose(common.opened(src, store_options), keys or None, exclude)
    unpacking = Unpacking(store, local_path(dst))
    pieces = unpacking.begin()
    written = sum(in_order(unpacking.write, pieces, "Unpacking", "frames", num_workers))
    unpacking.finish()
    sequences, frames = len(store.lengths), int(store.lengths.sum())
    click.echo(
        json.dumps({"sequences": sequences, "frames": frames, "frames_written": written})
        if as_json
        else f"{dst} holds {frames:,} frames of {sequences:,} sequences ({written:,} new)."
    )
