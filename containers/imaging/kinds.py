"""What a key shows, judged by its name, shape and dtype. docs/transforms.md states the rules."""

import math
import re
import warnings
from collections.abc import Collection, Mapping
from functools import lru_cache

import numpy as np

from containers import keys
from containers.schema import Field, byte_size

_COLOUR_WORDS = "rgb|colou?r|image|img|pixel|gr[ae]y|cam"
_EXACT_WORDS = "depth|disparity|mask|seg|label|annotation|instance|semantic"
_VECTOR_WORDS = "xyz|(?<!view)point|normal|flow|(?<!op)pos|coord|joint|track"
_INTRINSICS_WORDS = r"intrinsic|camera_matrix|(^|[/._])k$"
_NO_PICTURE_WORDS = "intrinsic|extrinsic|^(?!.*depth).*_to_|action|attention|attn|token|box|embed"
# By the count of their numbers: (fx, fy, cx, cy), or a matrix.
INTRINSICS_SHAPES = {4: (4,), 9: (3, 3), 12: (3, 4), 16: (4, 4)}
# What is left of a key without these names its camera.
_KIND = (
    "(?:rgb|colou?r|image|img|pixel|gr[ae]y|depth|disparity|mask|seg|segmentation|label|annotation"
    "|instance|semantic|intrinsic|matrix|k)s?"
)
_NOT_OF_THE_CAMERA = re.compile(rf"{_KIND}|(cam|camera|obs|observation)s?")
_SMALLEST_SIDE = 8
_LARGEST_VECTORS = 1 << 16  # bytes
MAX_PIXELS = 1 << 27


def has_sides(field: Field, smallest: int = 2) -> bool:
    """Whether it is shaped like `[H, W]` or `[H, W, up to 4]`."""
    shape = field.shape
    has_channels = len(shape) == 2 or (len(shape) == 3 and 1 <= shape[2] <= 4)
    return field.dtype.kind in "biuf" and has_channels and min(shape[:2]) >= smallest


def fits_png(field: Field) -> bool:
    return field.dtype in (np.uint8, np.uint16) and _is_within(field, 1_000_000)


def fits_jpeg(field: Field) -> bool:
    has_channels = field.shape[2:] in ((), (1,), (3,))
    return field.dtype == np.uint8 and has_channels and _is_within(field, 65_500)


def _is_within(field: Field, longest: int) -> bool:
    sides = field.shape[:2]
    return has_sides(field) and max(sides) <= longest and math.prod(sides) <= MAX_PIXELS


@lru_cache(1024)  # transforms ask for every window
def is_colour(key: str, field: Field) -> bool:
    """Whether neighbouring pixels may be blended, which would invent depths and labels."""
    if not has_sides(field) or re.search(_EXACT_WORDS, key, re.IGNORECASE):
        return False
    if field.dtype == np.uint8 and field.shape[2:] in ((3,), (4,)):
        return True
    if field.dtype.kind == "f":
        words = "rgb|colou?r|gr[ae]y" if field.shape[2:] else "gr[ae]y"
        is_like_it = field.shape[2:] == (3,) or bool(re.search(words, key, re.IGNORECASE))
        is_vectors = re.search(_VECTOR_WORDS, key, re.IGNORECASE)
        return is_like_it and has_sides(field, _SMALLEST_SIDE) and not is_vectors
    is_grey = field.dtype == np.uint8 and re.search(_COLOUR_WORDS, key, re.IGNORECASE)
    return bool(is_grey) and has_sides(field, _SMALLEST_SIDE)


def has_three_colours(key: str, field: Field) -> bool:
    return is_colour(key, field) and field.shape[2:] in ((3,), (4,))


@lru_cache(1024)
def is_depth(key: str) -> bool:
    """Not what only says how far the depth can be trusted."""
    return bool(re.search("(depth|disparity)(?!.*(mask|valid|conf))", key, re.IGNORECASE))


def names_intrinsics(key: str) -> bool:
    return bool(re.search(_INTRINSICS_WORDS, key, re.IGNORECASE))


def _channels_last(field: Field) -> Field:
    return Field(field.shape[1:] + field.shape[:1], field.dtype)


def is_channels_first(key: str, field: Field) -> bool:
    """Of colour."""
    moved = _channels_last(field)
    is_colour_so = len(field.shape) == 3 and has_sides(moved, _SMALLEST_SIDE)
    is_other = has_sides(field) or re.search(_NO_PICTURE_WORDS, key, re.IGNORECASE)
    return is_colour_so and is_colour(key, moved) and not is_other


def channels_first(schema: Mapping[str, Field]) -> list[str]:
    """Colour, depth and masks that are stored so."""
    moved = {key: _channels_last(field) for key, field in schema.items() if len(field.shape) == 3}
    return [
        key
        for key in pictures(moved)
        if is_channels_first(key, schema[key]) or not is_colour(key, moved[key])
    ]


def pictures(schema: Mapping[str, Field], patterns: keys.Patterns | None = None) -> list[str]:
    """The keys that are pictures. Of those that `patterns` name, any with sides counts."""
    if patterns is not None:
        found = []
        for pattern in keys.listed(patterns):
            named = {key: schema[key] for key in keys.match([pattern], schema)}
            if not (own := pictures(named) or [key for key in named if has_sides(named[key])]):
                raise ValueError(f"{pattern!r} names no picture: none is [H, W] or [H, W, 1 to 4]")
            found += own
        return [key for key in schema if key in found]
    schema = {key: field for key, field in schema.items() if not key.startswith(keys.INFO)}
    sizes = {field.shape[:2] for key, field in schema.items() if is_colour(key, field)}
    exact = {
        field.shape[:2]
        for key, field in schema.items()
        if re.search(_EXACT_WORDS, key, re.IGNORECASE)
        and not re.search(_NO_PICTURE_WORDS, key, re.IGNORECASE)
    }

    def is_picture(key: str, field: Field) -> bool:
        if is_colour(key, field):
            return True
        if not has_sides(field) or re.search(_NO_PICTURE_WORDS, key, re.IGNORECASE):
            return False
        is_named = bool(re.search(_EXACT_WORDS, key, re.IGNORECASE))
        is_like_one = field.dtype in (np.uint8, np.uint16, bool) or field.shape[:2] in sizes
        if has_sides(field, _SMALLEST_SIDE):
            # As a camera may be after ToFloat. It could be depth too, so it is never blended.
            was_colour = bool(re.search(_COLOUR_WORDS, key, re.IGNORECASE))
            has_support = field.shape[2:] == (1,) or field.shape[:2] in exact
            return is_named or is_like_one or (was_colour and has_support)
        return is_named and is_like_one and field.shape[:2] in sizes

    return [key for key, field in schema.items() if is_picture(key, field)]


def some_pictures(
    schema: Mapping[str, Field], patterns: keys.Patterns | None, user: str
) -> list[str]:
    for key, field in schema.items():
        if patterns is None and is_channels_first(key, field):  # its depth would move without it
            raise ValueError(
                f"{user} needs channels last, but {key!r} is {field}. Put ChannelsFirst last, or "
                "choose the pictures with keys="
            )
    if not (found := pictures(schema, patterns)):
        listed = ", ".join(f"{key} {field}" for key, field in schema.items())
        raise ValueError(
            f"{user} found no picture with its channels last; name its keys, of {listed:.300}"
        )
    for key in found:
        if has_three_colours("", schema[key]) and re.search("rgb|colou?r", key, re.IGNORECASE):
            _warn_if_exact(key, user)
    return found


def _warn_if_exact(key: str, user: str) -> None:
    """Labels and depth are stored as colours too, so a name of both kinds could be either."""
    if word := re.search(_EXACT_WORDS, key, re.IGNORECASE):
        warnings.warn(
            f"{user} takes {key!r} for depth or a mask, not for colour, as it contains "
            f"{word[0]!r}. Say which it is with rename=, by a name of only one kind",
            stacklevel=3,
        )


def cameras(schema: Mapping[str, Field]) -> dict[str, frozenset[str]]:
    """Each key's camera: of the colour keys, the one with the most words, all of which it has."""
    words = {key: _words(key) for key in schema}
    known = [words[key] for key, field in schema.items() if is_colour(key, field)]
    return {
        key: max((each for each in known if each <= own), key=len, default=own)
        for key, own in words.items()
    }


def _words(key: str) -> frozenset[str]:
    """Those that may name a camera."""
    key = re.sub(f"(?<=[a-z])(?=[A-Z])(?=(?i:{_KIND})(?![a-z]))", "_", key).lower()  # leftImage
    key = re.sub(f"({_KIND})(_raw|_rect)+", r"\1", key)  # as ROS has it
    parts = (re.sub(rf"^{_KIND}(?=\d+$)", "#", part) for part in re.split(r"[/._\-\s]+", key))
    return frozenset(part for part in parts if not _NOT_OF_THE_CAMERA.fullmatch(part))


def intrinsics(schema: Mapping[str, Field], moved: Collection[str]) -> dict[str, list[str]]:
    """Each key of intrinsics, with the pictures that it may describe, if any of them is moved."""
    everyone = list(dict.fromkeys([*moved, *pictures(schema)]))
    named = [
        key
        for key, field in schema.items()
        if field.dtype.kind in "iuf" and names_intrinsics(key)
        if key not in everyone
    ]
    # Pictures whose camera has no intrinsics under its own name may have them under another.
    camera = cameras(schema) if named else {}
    orphans = [key for key in everyone if camera.get(key) not in map(camera.get, named)]
    found = {}
    for key in named:
        own = [other for other in everyone if camera[other] == camera[key]] or orphans
        if not any(other in moved for other in own):
            continue
        sides = tuple(side for side in schema[key].shape if side != 1)
        if (
            sides in ((size := math.prod(sides),), INTRINSICS_SHAPES.get(size))
            and size in INTRINSICS_SHAPES
        ):
            found[key] = own
        elif "intrinsic" in key.lower():
            warnings.warn(
                f"{key!r} is {schema[key]}, no known form of intrinsics, so it no longer fits its "
                "pictures",
                stacklevel=2,
            )
    return found


def is_vectors(key: str, field: Field) -> bool:
    """Such as an embedding or a point cloud: some thousand numbers that are no picture."""
    is_modest = len(field.shape) <= 2 and 0 < byte_size(field) <= _LARGEST_VECTORS
    return is_modest and not pictures({key: field})
