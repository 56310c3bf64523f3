"""The `framefeed` command, one module per subcommand."""

import warnings
from typing import Any

import click

from dataloader import WorkerError
from dataloader.cli.bench import bench
from dataloader.cli.check import check
from dataloader.cli.demo import demo
from dataloader.cli.format import format_containers
from dataloader.cli.info import info
from dataloader.cli.pack import pack
from dataloader.cli.print_args import print_args
from dataloader.cli.remove_checkpoints import remove_checkpoints
from dataloader.cli.stats import stats
from dataloader.cli.train import train
from dataloader.cli.tune import tune
from dataloader.cli.unpack import unpack
from dataloader.cli.view import view


class _BriefUsageError(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """Bad data or options get one line; anything else is a bug, and keeps its traceback."""
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("default", UserWarning)
                warnings.showwarning = lambda message, *_, **__: click.echo(
                    f"Warning: {message}", err=True
                )
                return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except click.UsageError as error:
            raise _BriefUsageError(error.format_message()) from None
        except (OSError, ValueError, IndexError, ImportError, MemoryError, WorkerError) as error:
            raise click.ClickException(str(error)) from error


@click.group(
    cls=_Commands,
    commands=[
        bench,
        check,
        demo,
        format_containers,
        info,
        pack,
        print_args,
        remove_checkpoints,
        stats,
        train,
        tune,
        unpack,
        view,
    ],
    context_settings={"show_default": True},
)
@click.version_option(package_name="framefeed")
def main() -> None:
    """Load robot episodes, RGB-D recordings and other sequences for training."""
