"""`framefeed remove-checkpoints`."""

import json
from pathlib import Path

import click

from dataloader.cli import common


@click.command(
    "remove-checkpoints", epilog="Example: framefeed remove-checkpoints -bd runs/ -lo --dry-run"
)
@click.option(
    "-bd", "--base_dir", default=".", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option("-c", "--cutoff", type=click.IntRange(min=0), help="Remove the steps above this.")
@click.option("-lo", "--last_only", is_flag=True, help="Keep only the newest of each run.")
@click.option("-ra", "--remove_all", is_flag=True, help="Keep none.")
@click.option("--dry-run", is_flag=True, help="List them, but remove nothing.")
@common.as_json
def remove_checkpoints(
    base_dir: Path,
    cutoff: int | None,
    last_only: bool,
    remove_all: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Remove checkpoints from all runs under a folder, and repair their links."""
    if (cutoff is not None) + last_only + remove_all != 1:
        raise click.UsageError("give exactly one of --cutoff, --last_only and --remove_all")
    from dataloader.training import removal  # torch is slow to import

    plan = {
        each: removal.doomed(each, cutoff, last_only) for each in removal.folders_under(base_dir)
    }
    found = [path for paths in plan.values() for path in paths]
    for folder, paths in plan.items():
        if paths and not dry_run:
            removal.remove(folder, paths)
    if as_json:
        click.echo(json.dumps({"checkpoints": [*map(str, found)], "dry_run": dry_run}))
        return
    verb = "Would remove" if dry_run else "Removed"
    click.echo("\n".join([*map(str, found), f"{verb} {len(found)} checkpoints"]))
