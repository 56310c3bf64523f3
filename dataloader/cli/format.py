"""`framefeed format`."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import click

from containers.files import cache_folder, remove_leftovers
from containers.formats import local_path, manifest
from containers.formats.per_frame.listing import list_frames, manifest_folder
from containers.tools import reformat_schema
from containers.tools.reformat import Format, Survey, chains_to_keep
from dataloader.cli import common
from dataloader.graph.hashing import digest
from dataloader.pieces import in_order

_DONE = ".formatted"
_PIECE = 64  # files


@click.command(
    "format",
    epilog="Example: framefeed format recordings/ --rename obs/img=obs/rgb --drop 'debug*'",
)
@click.argument("path", required=False)
@click.option("-cd", "--container_dir", help="The same as PATH.")
@click.option("-f", "--format", "text", help="Keep only these: a JSON mask or list of key chains.")
@click.option(
    "-ff",
    "--format_file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The same, from a file.",
)
@click.option("--keep", multiple=True, help="Keep only this key chain or glob. Repeatable.")
@click.option("--drop", multiple=True, help="Remove this key chain or glob. Repeatable.")
@click.option("--rename", multiple=True, metavar="OLD=NEW", help="Comes first. Repeatable.")
@click.option("--name-template", help="As in open_store.")
@click.option("--dry-run", is_flag=True, help="Check and report, but change nothing.")
@common.num_workers
@common.as_json
def format_containers(
    path: str | None,
    container_dir: str | None,
    text: str | None,
    format_file: Path | None,
    keep: tuple[str, ...],
    drop: tuple[str, ...],
    rename: tuple[str, ...],
    name_template: str | None,
    dry_run: bool,
    num_workers: int | None,
    as_json: bool,
) -> None:
    """Keep, drop or rename key chains in every JSON container at PATH, in place."""
    if (path is None) == (container_dir is None):
        raise click.UsageError("give the data set's folder once, as PATH or with -cd")
    ways_to_keep = (text is not None) + (format_file is not None) + bool(keep)
    if ways_to_keep > 1 or not (ways_to_keep or drop or rename):
        raise click.UsageError("give exactly one of -f, -ff and --keep, or --drop or --rename")
    mask = format_file.read_bytes() if format_file else None if text is None else text.encode()
    renames = {old: new for old, _, new in (pair.partition("=") for pair in rename)}
    if len(renames) < len(rename):
        raise click.UsageError("a key is renamed twice")
    try:
        change = Format(keep or None if mask is None else chains_to_keep(mask), drop, renames)
    except ValueError as error:
        raise click.UsageError(str(error)) from None

    root = local_path(path or container_dir or "")
    if (saved := manifest.read(root)) and saved.format == "packed":
        raise click.ClickException(f"{root} is packed; to drop keys, pack it again with --exclude")
    with nullcontext() if dry_run else reformat_schema.without_writers(manifest_folder(root)):
        listing = list_frames(root, name_template, lengths=None, allow_gaps=True)
        if listing.manifest and name_template:
            raise click.UsageError(f"one schema covers all of {root}: leave out --name-template")
        paths = [os.path.join(listing.folder, name) for name in listing.names]
        # Once a format has begun, the names that it removes may be gone from every file.
        marker = cache_folder() / f"{digest(ascii((listing.folder, change)))}.format"
        survey = _survey(change, paths, num_workers, marker)
        if survey.to_change and listing.manifest is None:
            reformat_schema.warn_of_shifts(change, survey.to_change[0])
        if not dry_run:
            with suppress(OSError):
                marker.parent.mkdir(parents=True, exist_ok=True)
                marker.touch()
            with reformat_schema.following(change, manifest_folder(root)):
                _rewrite(change, survey.to_change, num_workers)
            remove_leftovers(listing.folder, set(listing.names))
            with suppress(OSError):
                marker.replace(marker.with_suffix(_DONE))

    report = {
        "files": len(paths),
        "changed": len(survey.to_change),
        "kept": sorted(survey.kept),
        "removed": sorted(survey.chains - survey.kept),
        "dry_run": dry_run,
    }
    click.echo(
        json.dumps(report)
        if as_json
        else f"{'Would change' if dry_run else 'Changed'} {len(survey.to_change):,} of "
        f"{len(paths):,} files.\nKept: {', '.join(sorted(survey.kept))}\n"
        f"Removed: {', '.join(sorted(survey.chains - survey.kept)) or 'nothing'}"
    )


def _survey(change: Format, paths: list[str], workers: int | None, marker: Path) -> Survey:
    """Raises unless every file can be formatted."""
    whole = Survey([], set(), set(), set(), [])
    for part in _in_pieces(change.survey, paths, "Checking", workers):
        whole.add(part)
    if whole.chains:
        has_run = marker.exists() or marker.with_suffix(_DONE).exists()
        is_resumed = marker.exists() or (has_run and not whole.to_change)  # and so on no new data
        change.check_matches(whole, has_run, is_resumed)
    if whole.problems:
        raise click.ClickException(
            f"nothing was changed, since {len(whole.problems):,} of {len(paths):,} files cannot "
            f"be formatted. The first: {whole.problems[0]}"
        )
    return whole


def _rewrite(change: Format, paths: list[str], workers: int | None) -> None:
    def rewrite(piece: list[str]) -> int:
        for path in piece:
            change.rewrite(path)
        return len(piece)

    try:
        sum(_in_pieces(rewrite, paths, "Formatting", workers))
    except BaseException:
        click.echo("Some files are not yet formatted. Run the same command to finish", err=True)
        raise


def _in_pieces(
    fn: Callable[[Any], Any], items: Sequence[Any], label: str, workers: int | None
) -> Iterator[Any]:
    pieces = [items[start : start + _PIECE] for start in range(0, len(items), _PIECE)]
    return in_order(fn, pieces, label, "files", workers)
