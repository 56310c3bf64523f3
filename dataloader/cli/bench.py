"""`framefeed bench`."""

import json
from typing import Any

import click

from dataloader import SeqDataLoader
from dataloader.cli import common
from dataloader.cli.timing import measure, summary

_COUNT = click.IntRange(min=1)


@click.command(epilog="Example: framefeed bench recordings/ --window-size 8 --cache-size 2GiB")
@click.argument("path")
@click.option("--batch-size", type=_COUNT, default=32, help="Windows per batch.")
@click.option("--window-size", type=_COUNT, default=1, help="Frames per window.")
@common.num_workers
@click.option("--cache-size", help="Such as 2GiB, or 0. By default, a share of the memory.")
@click.option("--shuffle-buffer-size", type=_COUNT, help="Use the pooled shuffle, with this pool.")
@click.option("--keys", multiple=True, help="Load only this key chain or glob. Repeatable.")
@click.option("--exclude", multiple=True, help="Leave out this key chain or glob. Repeatable.")
@click.option("--device", help="A torch device. By default, NumPy arrays.")
@click.option("--seconds", type=click.FloatRange(0, min_open=True), default=10.0, help="Run time.")
@common.store_options
@common.as_json
def bench(
    path: str,
    store_options: dict[str, Any],
    seconds: float,
    as_json: bool,
    keys: tuple[str, ...],
    **options: Any,
) -> None:
    """Measure how fast the data set at PATH loads."""
    store = common.opened(path, store_options)
    with SeqDataLoader(store, keys=keys or None, rank=0, world_size=1, **options) as loader:
        batch, figures = measure(loader, seconds)
    click.echo(json.dumps(figures) if as_json else f"{batch}\n{summary(figures)}")
