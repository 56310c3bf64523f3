"""What the benchmarks' command lines share."""

from pathlib import Path

import click

photos_option = click.option(
    "--photos",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder of photographs and 16-bit depth maps to crop. Repeatable. Default: textures.",
)
