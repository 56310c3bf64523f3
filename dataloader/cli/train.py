"""`framefeed train`."""

from pathlib import Path

import click

from dataloader.cli import specs


@click.command(epilog="Example: framefeed train json_args/ trainer.learning_rate=0.01 resume=auto")
@specs.spec_arguments
def train(spec_dir: Path, settings: tuple[str, ...]) -> None:
    """Train as the JSON files in SPEC_DIR say. They can name code to run, so trust them as code."""
    with specs.telling_errors_apart():
        (trainer := specs.built("trainer", spec_dir, settings)).fit()
    if not trainer.rank:
        click.echo(f"Trained to step {trainer.iteration}; the run is in {trainer.out_dir}")
