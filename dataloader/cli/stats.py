"""`framefeed stats`."""

import json
from typing import Any

import click
import numpy as np

from dataloader import compute_statistics
from dataloader.cli import common


def _sequences(_: click.Context, __: click.Parameter, text: str | None) -> list[int] | None:
    if text is None:
        return None
    try:
        ranges = [[int(end) for end in part.split("-", 1)] for part in text.split(",")]
    except ValueError:
        raise click.BadParameter("expected a list such as 0-9,12") from None
    if any(ends[0] > ends[-1] for ends in ranges):
        raise click.BadParameter("a range must go upwards, as in 0-9")
    return [n for ends in ranges for n in range(ends[0], ends[-1] + 1)]


@click.command(epilog="Example: framefeed stats recordings/ --keys action --split train --json")
@click.argument("path")
@common.key_choice
@click.option("--sequences", callback=_sequences, help="Only these, as in 0-9,12.")
@click.option("--split", help="Only the sequences of this stored split.")
@common.skip
@click.option(
    "--quantile",
    "quantiles",
    multiple=True,
    type=click.FloatRange(0, 1),
    default=(0.01, 0.1, 0.5, 0.9, 0.99),
    help="Repeatable.",
)
@click.option("--images", is_flag=True, help="Decode the pictures too, and measure each channel.")
@common.store_options
@common.num_workers
@common.as_json
def stats(
    path: str, keys: tuple[str, ...], store_options: dict[str, Any], as_json: bool, **options: Any
) -> None:
    """Print the mean, deviation, extremes and exact quantiles of the numbers at PATH."""
    found = compute_statistics(common.opened(path, store_options), keys or None, **options)
    if as_json:  # which has neither NaN nor infinity
        plain = {
            key: {
                name: np.where(np.isfinite(a), a, np.array(None)).tolist()
                for name, a in facts.items()
            }
            for key, facts in found.items()
        }
        click.echo(json.dumps(plain))
        return
    for key, facts in found.items():
        click.echo(key)
        for name, values in facts.items():
            form = ">11.0f" if name == "count" else ">11.5g"
            shown = " ".join(f"{value:{form}}" for value in values.flat[:8])
            click.echo(f"  {name:<6}{shown}{' ...' * (values.size > 8)}")
