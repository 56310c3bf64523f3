"""`framefeed view`."""

from pathlib import Path
from typing import Any

import click
import numpy as np

from containers import arguments
from containers.formats.sheet_mark import is_sheet
from containers.index_map import Spans
from containers.keys import PRESENT
from dataloader import Dataset
from dataloader.cli import common

_COUNT = click.IntRange(min=1)


@click.command(epilog="Example: framefeed view recordings/ -o sheet.png --sequence 3")
@click.argument("path")
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), default="sheet.png"
)
@click.option("--sequence", type=int, help="The sequence to show.  [default: 0]")
@click.option("--batch-size", type=click.IntRange(1, 64), help="Show a shuffled batch instead.")
@click.option("--window-size", type=_COUNT, help="Frames in a window of the batch.  [default: 8]")
@click.option("--seed", type=int, default=0, help="For the batch's shuffle.")
@click.option("--columns", type=click.IntRange(1, 64), default=8, help="Pictures in a row.")
@common.key_choice
@common.store_options
def view(
    path: str,
    output: Path,
    sequence: int | None,
    batch_size: int | None,
    window_size: int | None,
    seed: int,
    columns: int,
    keys: tuple[str, ...],
    exclude: tuple[str, ...],
    store_options: dict[str, Any],
) -> None:
    """Draw a contact sheet of one sequence, or of one batch, of the data set at PATH."""
    from containers.tools import sheet  # OpenCV is slow to import

    if output.suffix.lower() != ".png":
        raise click.BadParameter(
            "the sheet is a PNG, so its name must end in .png", param_hint="-o"
        )
    if sequence is not None and batch_size is not None:
        raise click.UsageError("give --sequence or --batch-size, not both")
    if window_size and batch_size is None:
        raise click.UsageError("--window-size needs --batch-size")
    if output.is_file() and output.stat().st_size and not is_sheet(output):
        raise click.ClickException(f"{output} exists and is no sheet; give -o another name")
    store = common.opened(path, store_options)
    sequences = Spans(store.lengths)
    if batch_size is None:
        [sequence] = arguments.positions("--sequence", [sequence or 0], len(store.lengths))
        windows = [np.arange(sequences.edges[sequence], sequences.edges[sequence + 1])]
    else:  # the loader's order, on frame numbers in place of frames
        numbers = Dataset.from_container(
            {"frame": np.arange(sequences.total)}, lengths=store.lengths
        )
        windows = list(numbers.window(window_size or 8).shuffle(seed).batch(batch_size)[0].frame)
    clips = []
    for frames in windows:
        if not len(frames):
            raise click.ClickException(f"sequence {sequence} has no frames")
        owners, places = sequences.locate(frames)
        title = f"sequence {owners[0]}, frames {places[0]} to {places[-1]}"
        clips.append(sheet.Clip(title, frames, int(frames[0] - places[0])))
    chosen = [key for key in store.choose(keys or None, exclude) if not key.startswith(PRESENT)]
    sheet.save(picture := sheet.draw(store, clips, chosen, columns), output)
    click.echo(f"Wrote {output} ({picture.width} x {picture.height})")
