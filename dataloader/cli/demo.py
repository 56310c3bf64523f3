"""`framefeed demo`."""

import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import click

from dataloader import SeqDataLoader
from dataloader.diagnosis.timing import measure, summary


@click.command(epilog="Example: framefeed demo --keep demo-data")
@click.option(
    "--keep",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write the data set to this new folder and keep it.",
)
@click.option("--seconds", type=click.FloatRange(0, min_open=True), default=3.0, help="Run time.")
def demo(keep: Path | None, seconds: float) -> None:
    """Render a small RGB-D data set, load it, and print a batch and the rate."""
    from dataloader.cli.scene import record  # OpenCV is slow to import

    if keep and keep.exists() and any(keep.iterdir()):
        raise click.ClickException(f"{keep} is not empty; give --keep a new folder")
    with ExitStack() as stack:
        root = keep or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="framefeed-")))
        try:
            record(root)
        except BaseException:  # a part would open as if it were all
            for entry in root.glob("*"):
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
            raise
        if not keep:  # so that the index goes with its data
            os.environ["FRAMEFEED_CACHE"] = str(root / "index")
        loader = stack.enter_context(SeqDataLoader(root, batch_size=16, window_size=8))
        batch, figures = measure(loader, seconds)
    click.echo(f"A batch of 16 windows of 8 frames:\n{batch}\n{summary(figures)}")
