"""What `train` and `tune` share: a folder of specs, and options from the command line."""

import json
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any

import click


def spec_arguments(command: Callable[..., None]) -> Callable[..., None]:
    folder = click.argument(
        "spec_dir", type=click.Path(exists=True, file_okay=False, path_type=Path)
    )
    return folder(click.argument("settings", nargs=-1, metavar="[KEY=VALUE]...")(command))


def built(level: str, folder: Path, settings: Sequence[str]) -> Any:
    from dataloader.training.building import cascade  # torch is slow to import
    from dataloader.training.building.builder import Builder

    places = [*cascade.folders(folder)[::-1], cascade.folders(folder)[0].parent, Path.cwd()]
    sys.path[:0] = map(str, places)
    overrides: dict[str, Any] = {}
    for setting in settings:
        path, value = _parse(setting)
        builder, paths = Builder(folder, overrides, False, {}), [path]
        if path[0] not in (*cascade.SECTIONS, "dialect"):
            paths = [[section, *path] for section in builder.sections_of(path[0])]
        for each in paths:
            _check_is_no_list(builder.sections, each)
            nested = reduce(lambda inner, name: {name: inner}, reversed(each), value)
            overrides = cascade.merge(overrides, nested)
    return Builder(folder, overrides, False, {}).get(level)


@contextmanager
def telling_errors_apart() -> Iterator[None]:
    """Ours take one line. One from the user's code keeps its traceback."""
    try:
        yield
    except Exception as error:
        frames = [
            frame.f_globals.get("__name__", "")
            for frame, _ in traceback.walk_tb(error.__traceback__)
        ]
        if not all(
            name.startswith(("containers.", "dataloader.", "contextlib")) for name in frames
        ):
            traceback.print_exc()
            sys.exit(1)
        if isinstance(error, ValueError | TypeError | RuntimeError | FloatingPointError):
            notes = getattr(error, "__notes__", ())
            raise click.ClickException(". ".join([str(error), *notes])) from error
        raise


def _parse(setting: str) -> tuple[list[str], Any]:
    key, has_value, text = setting.partition("=")
    if not (key and has_value):
        raise click.UsageError(f"expected KEY=VALUE, such as trainer.seed=1; got {setting!r}")
    try:
        value = json.loads(text)
    except ValueError as error:
        if text.startswith(("[", "{")):
            raise click.UsageError(f"the value of {key} is not valid JSON: {error}") from None
        value = _loosely(text)
    path = key.split("/" if "/" in key else ".")
    # Within an option no type is known, and any text counts as true.
    if text.lower() in ("no", "off") and {"args", "optimizer_args"} & {*path[:-1]}:
        raise click.UsageError(f"""write {key}=false, or {key}='"{text}"' if it is text""")
    return path, value


def _loosely(text: str) -> Any:
    """What is no JSON, but plainly no text either."""
    if re.fullmatch(r"-?(\.[0-9]+|[0-9]+\.)([eE][+-]?[0-9]+)?", text):
        return float(text)
    return None if text == "None" else {"true": True, "false": False}.get(text.lower(), text)


def _check_is_no_list(tree: Any, path: list[str]) -> None:
    for at, name in enumerate(path):
        if name.isdecimal() and not isinstance(tree, dict):
            whole = ".".join(path[:at])
            raise click.UsageError(f"one item cannot be set: give all of {whole}, as JSON")
        tree = tree.get(name) if isinstance(tree, dict) else None
