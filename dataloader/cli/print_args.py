"""`framefeed print-args`."""

import json
import re
from pathlib import Path
from typing import Any

import click


def _names(_: click.Context, __: click.Parameter, text: str | None) -> list[str]:
    """From `a,b` or from `['a', 'b']`."""
    return re.findall(r"""[^\s,'"\[\]()]+""", text or "")


_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command("print-args", epilog="Example: framefeed print-args -sd large -dd small -sdo")
@click.option("-sd", "--sub_directory", default=".", type=_FOLDER, help="The folder to show.")
@click.option("-dd", "--diff_directory", type=_FOLDER, help="Compare it with this one.")
@click.option("-kti", "--keys_to_ignore", callback=_names, help="Hide these at any depth: a,b.")
@click.option("-kcti", "--keychains_to_ignore", callback=_names, help="Hide these key chains.")
@click.option("-kcts", "--keychain_to_show", default="", help="Show only this key chain.")
@click.option("-sn", "--spec_names", callback=_names, help="Only these files, as in trainer_args.")
@click.option("-d", "--show_defaults", is_flag=True, help="Show the .json.defaults files.")
@click.option("-c", "--current_dir_only", is_flag=True, help="Leave out the folders above.")
@click.option("-sdo", "--show_diff_only", is_flag=True, help="With -dd: only what differs.")
@click.option("-sso", "--show_same_only", is_flag=True, help="With -dd: only what is the same.")
def print_args(
    sub_directory: Path,
    diff_directory: Path | None,
    keys_to_ignore: list[str],
    keychains_to_ignore: list[str],
    keychain_to_show: str,
    spec_names: list[str],
    show_defaults: bool,
    current_dir_only: bool,
    show_diff_only: bool,
    show_same_only: bool,
) -> None:
    """Print, as JSON, the options that a folder of specs comes to. It imports no code of theirs."""
    if show_diff_only + show_same_only > (diff_directory is not None):
        raise click.UsageError("-sdo and -sso need -dd, and exclude each other")
    if diff_directory and diff_directory.samefile(sub_directory):
        raise click.UsageError("-dd is the same folder as -sd")
    from dataloader.training.building import showing  # torch is slow to import

    def options_of(folder: Path) -> Any:
        found = showing.gather(folder, spec_names, show_defaults, not current_dir_only)
        return showing.part(
            showing.hidden(found, keys_to_ignore, keychains_to_ignore), keychain_to_show
        )

    shown = options_of(sub_directory)
    if diff_directory:
        labels, other = (str(sub_directory), str(diff_directory)), options_of(diff_directory)
        shown = showing.compared(shown, other, labels, not show_diff_only, not show_same_only)
    click.echo(json.dumps({} if shown is ... else shown, indent=2, ensure_ascii=False))
