"""`framefeed bench`."""

import json
from typing import Any

import click

from containers.errors import DataError, UnknownKeyError
from containers.formats.views.selection import choose
from containers.store import FormatStore
from dataloader import SeqDataLoader
from dataloader.cli import common
from dataloader.diagnosis.timing import measure, summary
from dataloader.diagnosis.trials import Trials

_COUNT = click.IntRange(min=1)


def _json(_: click.Context, __: click.Parameter, text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except ValueError as error:
        raise click.BadParameter(f"it is no JSON: {error}") from None


def _loader(store: FormatStore, options: dict[str, Any]) -> SeqDataLoader:
    try:
        return SeqDataLoader(store, rank=0, world_size=1, **options)
    except (DataError, UnknownKeyError):
        raise
    except (ValueError, TypeError) as error:
        raise click.UsageError(str(error)) from error


@click.command(epilog="Example: framefeed bench recordings/ --window-size 8 --cache-size 2GiB")
@click.argument("path")
@click.option("--batch-size", type=_COUNT, default=32, help="Windows per batch.")
@click.option("--window-size", type=_COUNT, default=1, help="Frames per window.")
@click.option(
    "--offsets",
    callback=_json,
    help="""In place of a window size, as JSON: '{"obs": [-1, 0], "action": [0, 1, 2]}'.""",
)
@common.num_workers
@click.option(
    "--cache-size",
    callback=common.byte_count,
    help="Such as 2GiB, or 0. By default, a share of the memory.",
)
@click.option("--shuffle-buffer-size", type=_COUNT, help="Use the pooled shuffle, with this pool.")
@click.option(
    "--shuffle-whole-runs", is_flag=True, default=None, help="Pool whole runs, for chunks or video."
)
@click.option("--keys", multiple=True, help="Load only this key chain or glob. Repeatable.")
@click.option("--exclude", multiple=True, help="Leave out this key chain or glob. Repeatable.")
@common.skip
@click.option("--device", help="A torch device. By default, NumPy arrays.")
@click.option(
    "--device-cache-size",
    callback=common.byte_count,
    help="Keep the cache on the device, within this size.",
)
@click.option("--seconds", type=click.FloatRange(0, min_open=True), default=5.0, help="Of a run.")
@click.option("--no-trials", is_flag=True, help="Do not try changes that might be faster.")
@common.store_options
@common.as_json
def bench(
    path: str,
    store_options: dict[str, Any],
    seconds: float,
    as_json: bool,
    no_trials: bool,
    keys: tuple[str, ...],
    exclude: tuple[str, ...],
    **options: Any,
) -> None:
    """Measure how fast the data set at PATH loads, and which change would help most.

    It tries more workers, a larger cache, the pooled shuffle and packing, where they apply.
    """
    store = choose(common.opened(path, store_options), keys or None, exclude)
    with _loader(store, options) as loader:
        batch, figures = measure(loader, seconds)
        advisor = loader._advisor()
    if not as_json:
        click.echo(f"{batch}\n{summary(figures)}")
    trials = Trials(SeqDataLoader, loader._options, advisor, seconds, figures["windows_per_second"])
    figures |= {"trials": []} if no_trials else trials.report()
    if as_json:
        click.echo(json.dumps(figures))
        return
    for trial in figures["trials"]:
        remark = f" ({trial['remark']})" * bool(trial["remark"])
        click.echo(f"{trial['gain']:6.2f}x  {trial['change']}{remark}")
    click.echo(f"Advice: {figures['advice'] or 'none'}")
