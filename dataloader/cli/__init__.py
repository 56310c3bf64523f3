"""The `framefeed` command, one module per subcommand."""

import re
import signal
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

_ARGUMENT = re.compile(r"(?<!\S)([a-z_]+=(True)?|[a-z]+_[a-z_]+)(?=[ ,.;]|$)")
_STORE_OPTION = re.compile(r"open_store\(([a-z_]+=(?:True|False|\.\.\.))\)")
# click would take a decoder's EOFError for Ctrl-D, and drop its message.
_EXPECTED = OSError, ValueError, EOFError, IndexError, ImportError, MemoryError, WorkerError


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
        except KeyboardInterrupt:  # click's own code for it, 1, stands for bad data
            click.echo("\nAborted!", err=True)
            ctx.exit(128 + signal.SIGINT)
        except click.UsageError as error:
            raise _BriefUsageError(self._with_flags(ctx, error.format_message())) from None
        except _EXPECTED as error:
            raise click.ClickException(self._with_flags(ctx, str(error))) from error

    def _with_flags(self, ctx: click.Context, message: str) -> str:
        """The library names its arguments, as in "skip=" or "cache_size"; a command has flags."""
        command = self.commands.get(ctx.invoked_subcommand or "", self)
        flags = {flag for parameter in command.params for flag in parameter.opts}

        def flag_for(name: re.Match[str]) -> str:
            flag = f"--{name[0].partition('=')[0].replace('_', '-')}"
            return flag if flag in flags else name[0]

        message = _ARGUMENT.sub(flag_for, message)
        if "--option" in flags:
            message = _STORE_OPTION.sub(lambda found: f"--option {found[1].lower()}", message)
        return message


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
