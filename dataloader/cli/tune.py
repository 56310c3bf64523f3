"""`framefeed tune`."""

import json
from pathlib import Path

import click

from dataloader.cli import common, specs


@click.command(epilog="Example: framefeed tune json_args/ num_samples=20 parallel_trials=4")
@specs.spec_arguments
@common.as_json
def tune(spec_dir: Path, settings: tuple[str, ...], as_json: bool) -> None:
    """Search the leaves of the JSON files in SPEC_DIR, or go on doing so, and print the results."""
    with specs.telling_errors_apart():
        results = specs.built("tuner", spec_dir, settings).tune()
    if as_json:
        click.echo(json.dumps(results))
        return
    columns = ["trial", "state", "cost", "steps"]
    rows = [[*map(row.get, columns), *row["values"].values()] for row in results]
    cells = [
        [f"{cell:.5g}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows
    ]
    cells.insert(0, [*columns, *results[0]["values"]])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
    if results[0]["state"] == "complete":
        so_far = " so far" * any(row["state"] == "running" for row in results)
        click.echo(f"The best{so_far} is in {results[0]['out_dir']}")
