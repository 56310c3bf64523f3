"""`framefeed pack`."""

import json
import re
import warnings
from contextlib import closing
from typing import Any

import click

from containers.formats import local_path, stored_keys
from containers.formats.manifest import Manifest
from containers.formats.packed.layout import SHARD_BYTES
from containers.formats.views.resized import Resized
from containers.imaging import geometry
from containers.index_map import Skips
from containers.keys import PRESENT
from containers.store import FormatStore
from containers.tools.conversion import sample
from containers.tools.pack import Packing
from dataloader import ranks
from dataloader.cli import common, conversion
from dataloader.pieces import in_order
from dataloader.runtime.budget import size_text

_IMAGE_CODECS = ("original", "fast", "png", "jpeg", "raw")


def _codecs(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    """By key pattern, which is "" for all images."""
    chosen = {pattern: codec for pattern, _, codec in (text.rpartition("=") for text in texts)}
    if not set(chosen.values()) <= set(_IMAGE_CODECS):
        raise click.BadParameter(f"the codecs are {', '.join(_IMAGE_CODECS)}")
    return chosen


def _sizes(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    matches = [re.fullmatch(r"(?:(.+)=)?([1-9]\d*)(?:x([1-9]\d*))?", text) for text in texts]
    if None in matches:
        raise click.BadParameter("expected HEIGHTxWIDTH or KEY=HEIGHTxWIDTH, as in 240x320")
    return {m[1] or "": (int(m[2]), int(m[3] or m[2])) for m in matches if m}


def _shard_size(context: click.Context, parameter: click.Parameter, text: str) -> int:
    if not (size := common.byte_count(context, parameter, text)):
        raise click.BadParameter("it must be at least 1 byte")
    return size


@click.command(epilog="Example: framefeed pack recordings/ packed/ --codec fast --resize 224x224")
@click.argument("src")
@click.argument("dst")
@click.option(
    "--codec",
    "codecs",
    multiple=True,
    metavar="[KEY=]CODEC",
    callback=_codecs,
    help="For all images, or for one key: original (the default), fast (lossless), png, jpeg or "
    "raw. Repeatable.",
)
@click.option("--jpeg-quality", type=click.IntRange(1, 100), default=95)
@click.option(
    "--resize",
    "sizes",
    multiple=True,
    metavar="[KEY=]HxW",
    callback=_sizes,
    help="For all pictures, or for one key. Depth and masks take the nearest pixel. Repeatable.",
)
@common.key_choice
@common.skip
@click.option("--shard-size", default=f"{SHARD_BYTES >> 30}GiB", callback=_shard_size)
@common.store_options
@common.num_workers
@common.as_json
def pack(
    src: str,
    dst: str,
    codecs: dict[str, str],
    jpeg_quality: int,
    sizes: dict[str, geometry.Size],
    keys: tuple[str, ...],
    exclude: tuple[str, ...],
    skip: Skips,
    shard_size: int,
    store_options: dict[str, Any],
    num_workers: int | None,
    as_json: bool,
) -> None:
    """Convert the data set at SRC into a few large shards in the new folder DST.

    After a kill, run the same command again. Under torchrun, the ranks share the shards.
    """
    root, source = local_path(dst), common.opened(src, store_options)
    store = conversion.chosen(source, keys, exclude, skip)
    store = Resized(store, sizes) if sizes else store
    for_images = codecs.pop("", "original")
    stored = stored_keys.choose("packed", store.schema, codecs, for_images)
    packing, (rank, world_size) = (
        Packing(store, root, stored, jpeg_quality, skip),
        ranks.resolve(None, None),
    )
    shards = [n for n in packing.begin(shard_size, world_size) if n % world_size == rank]
    pieces = [piece for number in shards for piece in packing.pieces(number)]
    with closing(in_order(packing.encode, pieces, "Packing", "frames", num_workers)) as results:
        for number in shards:
            packing.write(number, results)
    report = _report(packing.finish(), source, store, len(shards))
    report |= conversion.shortfalls(source, store, exclude)
    if packing.was_whole and world_size == 1:
        warnings.warn(
            f"{dst} was packed already; remove it if the source has changed", stacklevel=1
        )
    click.echo(json.dumps(report) if as_json else _text(report, dst))


def _report(
    found: Manifest, source: FormatStore, store: FormatStore, written: int
) -> dict[str, Any]:
    return {
        "finished": found.is_whole,
        "sequences": len(store.lengths),
        "frames": int(store.lengths.sum()),
        "shards": len(found.shards),
        "shards_written": written,
        "bytes": sum(found.shards),
        "keys": {
            key: {
                "codec": _codec_used(store, key, stored.codec),
                "shape": list(stored.field.shape),
                "resized": stored.field.shape != source.schema[key].shape,
                "scaled": key in getattr(store, "scaled_intrinsics", ()),
            }
            for key, stored in found.keys.items()
        },
    }


def _codec_used(store: FormatStore, key: str, codec: str) -> str:
    """A key that only some frames have may have files where none is sampled."""
    if codec != "original" or PRESENT + key in store.schema:
        return codec
    return codec if any(store.image_file(each[0], key) for each in sample(store)) else "fast"


def _text(report: dict[str, Any], dst: str) -> str:
    if not report["finished"]:
        return f"Shards written by this rank: {report['shards_written']}. Other ranks finish {dst}."
    lines = [
        f"{dst} holds {report['frames']:,} frames of {report['sequences']:,} sequences in "
        f"{size_text(report['bytes'])}. Shards: {report['shards']}, of which this run wrote "
        f"{report['shards_written']}."
    ]
    for key, facts in report["keys"].items():
        change = f", resized to {facts['shape']}" * facts["resized"] + ", scaled" * facts["scaled"]
        lines.append(f"  {key}: {facts['codec']}{change}")
    return "\n".join(lines + conversion.shortfall_lines(report))
