"""What the commands on a data set share: options, opening it, and running pieces in workers."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from containers import arguments
from containers.formats import open_preferring
from containers.store import FormatStore

T = TypeVar("T")

as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
num_workers = click.option(
    "--num-workers", type=click.IntRange(min=0), help="By default, one per core."
)


def _parse_options(_: click.Context, __: click.Parameter, pairs: Sequence[str]) -> dict[str, Any]:
    options = {}
    for name, has_value, text in (pair.partition("=") for pair in pairs):
        if not has_value:
            raise click.BadParameter(f"expected NAME=VALUE, got {name!r}")
        try:
            options[name] = json.loads(text)
        except ValueError:
            options[name] = text
    return options


store_options = click.option(
    "--option",
    "store_options",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_parse_options,
    help="An option of open_store, its value as JSON or text. Repeatable.",
)


def _parse_skips(
    _: click.Context, __: click.Parameter, texts: Sequence[str]
) -> list[tuple[int, int | None]]:
    matches = [re.fullmatch(r"(\d+)(?::(\d+))?", text) for text in texts]
    if None in matches:
        raise click.BadParameter("expected SEQUENCE or SEQUENCE:FRAME, as in 3:19")
    return sorted({(int(m[1]), int(m[2]) if m[2] else None) for m in matches if m}, key=str)


skip = click.option(
    "--skip",
    multiple=True,
    metavar="SEQUENCE[:FRAME]",
    callback=_parse_skips,
    help="Leave out this sequence, or this frame of it. Repeatable.",
)


def byte_count(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    try:
        return None if text is None else arguments.byte_count("it", text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def key_choice(command: Callable[..., T]) -> Callable[..., T]:
    keys = click.option("--keys", multiple=True, help="Only this key chain or glob. Repeatable.")
    exclude = click.option("--exclude", multiple=True, help="Not this one. Repeatable.")
    return keys(exclude(command))


def opened(path: str, options: dict[str, Any], **preferences: Any) -> FormatStore:
    try:
        return open_preferring(path, preferences, **options)
    except TypeError as error:
        raise click.UsageError(str(error)) from error
