"""`framefeed info`."""

import json
from typing import Any

import click

from containers.tools.summary import summarise
from dataloader.cli import common
from dataloader.runtime.budget import size_text


@click.command(epilog="Example: framefeed info recordings/")
@click.argument("path")
@common.store_options
@common.as_json
def info(path: str, store_options: dict[str, Any], as_json: bool) -> None:
    """List the sequences, keys, shapes, dtypes and sizes of the data set at PATH."""
    summary = summarise(common.opened(path, store_options, allow_gaps=True))
    click.echo(json.dumps(summary) if as_json else _text(summary))


def _text(summary: dict[str, Any]) -> str:
    lengths, keys = summary["lengths"], summary["keys"]
    rows = [("key", "dtype", "shape", "decoded", "in files")] + [
        (
            key,
            facts["dtype"],
            str(facts["shape"]),
            size_text(facts["decoded_bytes"]) if facts["dtype"] != "str" else "",
            size_text(facts["stored_bytes"]) if facts["stored_bytes"] is not None else "",
        )
        for key, facts in keys.items()
        if "error" not in facts
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sequences = (
        f"{summary['sequences']:,} sequences of {lengths['min']:,} to {lengths['max']:,} frames "
        f"(median {lengths['median']:,g})"
        if summary["sequences"] != 1
        else "1 sequence"
    )
    lines = [
        f"{sequences}; {summary['frames']:,} frames, "
        f"{size_text(summary['decoded_bytes'])} decoded. Per frame:",
        *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows),
        *(
            f"{key} is unreadable: {facts['error']}"
            for key, facts in keys.items()
            if "error" in facts
        ),
    ]
    if unfit := [f"{k} {n:,}" for k, facts in keys.items() if (n := facts.get("unfit_frames"))]:
        lines.append(f"Frames in which a key is missing or unfit: {', '.join(unfit)}")
    if summary["partial_keys"]:
        listed = ", ".join(f"{key} {field}" for key, field in summary["partial_keys"].items())
        lines.append(f"In some frames only: {listed}")
    if summary["fps"]:
        lines.append(f"Frames a second: {summary['fps']:g}")
    if summary["splits"]:
        listed = ", ".join(f"{name} {count:,}" for name, count in summary["splits"].items())
        lines.append(f"Sequences in each split: {listed}")
    if summary["gaps"]:
        lines.append(f"Gaps in the numbering: {summary['gaps']}. `framefeed check` lists them.")
    return "\n".join(lines)
