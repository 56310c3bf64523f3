"""What a key shows, judged by its name, shape and dtype. docs/transforms.md states the rules."""

import re
from collections.abc import Collection, Mapping

import numpy as np

from containers import keys
from containers.schema import Field

_COLOUR_WORDS = "rgb|colou?r|image|img|pixel|gr[ae]y|cam"
_EXACT_WORDS = "depth|disparity|mask|seg|label|annotation|instance|semantic"
_INTRINSICS_WORDS = r"intrinsic|camera_matrix|(^|[/._])k$"
_INTRINSICS_SHAPES = ((4,), (3, 3), (3, 4), (4, 4))
# What is left of a key without these names its camera.
_NOT_OF_THE_CAMERA = re.compile(
    r"(rgb|colou?r|image|img|pixel|gr[ae]y|depth|disparity|mask|seg|segmentation|label|annotation"
    r"|instance|semantic|intrinsic|matrix|k|cam|camera|obs|observation)s?"
)
_SMALLEST_SIDE = 8


def has_sides(field: Field, smallest: int = 2) -> bool:
    """Whether it is shaped like `[H, W]` or `[H, W, up to 4]`."""
    shape = field.shape
    has_channels = len(shape) == 2 or (len(shape) == 3 and 1 <= shape[2] <= 4)
    return field.dtype.kind in "biuf" and has_channels and min(shape[:2]) >= smallest


def fits_png(field: Field) -> bool:
    return field.dtype in (np.uint8, np.uint16) and has_sides(field)


def fits_jpeg(field: Field) -> bool:
    return field.dtype == np.uint8 and has_sides(field) and field.shape[2:] in ((), (1,), (3,))


def is_colour(key: str, field: Field) -> bool:
    """Whether neighbouring pixels may be blended, which would invent depths and labels."""
    if not has_sides(field) or re.search(_EXACT_WORDS, key, re.IGNORECASE):
        return False
    if field.dtype == np.uint8 and field.shape[2:] in ((3,), (4,)):
        return True
    may_be = field.dtype == np.uint8 or (field.dtype.kind == "f" and field.shape[2:] == (3,))
    is_named = re.search(_COLOUR_WORDS, key, re.IGNORECASE)
    return bool(may_be and is_named) and has_sides(field, _SMALLEST_SIDE)


def pictures(schema: Mapping[str, Field], patterns: keys.Patterns | None = None) -> list[str]:
    """The keys that are pictures. Of those that `patterns` name, any with sides counts."""
    if patterns is not None:
        found = []
        for pattern in [patterns] if isinstance(patterns, str) else patterns:
            named = {key: schema[key] for key in keys.match([pattern], schema)}
            if not (own := pictures(named) or [key for key in named if has_sides(named[key])]):
                raise ValueError(f"{pattern!r} names no picture: none is [H, W] or [H, W, 1 to 4]")
            found += own
        return [key for key in schema if key in found]
    sizes = {field.shape[:2] for key, field in schema.items() if is_colour(key, field)}

    def is_picture(key: str, field: Field) -> bool:
        if is_colour(key, field) or re.search(_EXACT_WORDS, key, re.IGNORECASE):
            return has_sides(field)
        is_like_one = field.dtype in (np.uint8, np.uint16, bool) or field.shape[:2] in sizes
        return is_like_one and has_sides(field, _SMALLEST_SIDE)

    return [key for key, field in schema.items() if is_picture(key, field)]


def camera_of(key: str) -> str:
    words = re.split(r"[/._\-\s]+", key.lower())
    return " ".join(word for word in words if not _NOT_OF_THE_CAMERA.fullmatch(word))


def intrinsics(schema: Mapping[str, Field], moved: Collection[str]) -> dict[str, list[str]]:
    """Each key of intrinsics, with the pictures that it may describe, if any of them is moved."""
    everyone = list(dict.fromkeys([*moved, *pictures(schema)]))
    found = {}
    for key, field in schema.items():
        is_numbers = field.dtype.kind in "iuf" and field.shape in _INTRINSICS_SHAPES
        if is_numbers and re.search(_INTRINSICS_WORDS, key, re.IGNORECASE):
            own = [other for other in everyone if camera_of(other) == camera_of(key)] or everyone
            if any(other in moved for other in own):
                found[key] = own
    return found
