"""`python -m benchmarks.formats`."""

import statistics
from pathlib import Path

import click

from benchmarks import data
from benchmarks.formats import turns
from benchmarks.formats.layouts import LAYOUTS
from benchmarks.formats.zarr import HAS_SHARDS
from benchmarks.measure import in_fresh_process
from benchmarks.options import photos_option


def _figure(rates: list[float]) -> str:
    return f"{statistics.median(rates):,.0f}/s ({min(rates):,.0f} to {max(rates):,.0f})"


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(LAYOUTS)), metavar="[LAYOUTS]...")
@photos_option
@click.option("--rounds", type=click.IntRange(min=1), default=5, help="Turns per contender.")
@click.option("--smoke", is_flag=True, help="Only check tiny data, and measure nothing.")
def main(names: tuple[str, ...], photos: tuple[Path, ...], rounds: int, smoke: bool) -> None:
    """Measure the LAYOUTS (by default all) beside torch's DataLoader."""
    for name in names or LAYOUTS:
        if name == "shards" and not HAS_SHARDS:
            click.echo(f"{name}: skipped, as it needs zarr 3")
            continue
        layout = LAYOUTS[name].tiny() if smoke else LAYOUTS[name]
        turns.check(root := turns.prepare(layout, list(photos)), layout)
        if smoke:
            click.echo(f"{name}: the loaders agree")
            continue
        ours, theirs = list[float](), list[float]()
        for rates, make in [(ours, turns.ours), (theirs, turns.theirs)] * rounds:
            data.warm(root)
            rates.append(in_fresh_process(turns.rate, make, root, layout))
        ratio = statistics.median(ours) / statistics.median(theirs)
        click.echo(f"{name}: {_figure(ours)} against {_figure(theirs)}, {ratio:.2f}x")


if __name__ == "__main__":
    main()
