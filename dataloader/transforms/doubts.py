"""Warnings for where the rules of names and shapes would leave a picture or its intrinsics out."""

import warnings
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from containers import Field
from containers.imaging import kinds

Facts = tuple[tuple[str, tuple[int, ...], np.dtype], ...]  # each leaf's key, shape and dtype

_MATRICES = (3, 3), (3, 4), (4, 4)


def schema_of(facts: Facts) -> dict[str, Field]:
    return {key: Field(shape, dtype) for key, shape, dtype in facts}


@lru_cache(256)
def warn_if_timeless(facts: Facts, times: tuple[int, ...], user: str) -> None:
    """`times` has each leaf's axis that is taken for time, which `facts` leave out."""
    schema = schema_of(facts)
    frames, pictures = dict(zip(schema, times, strict=True)), kinds.pictures(schema)
    sides = {schema[key].shape[:2] for key in pictures}
    for key in schema.keys() - pictures:
        whole = Field((frames[key], *schema[key].shape), schema[key].dtype)
        is_picture = kinds.has_sides(whole, 8) and whole.shape[:2] in sides
        is_matrix = kinds.names_intrinsics(key) and whole.shape in _MATRICES
        if (is_picture or is_matrix) and frames[key] not in map(frames.get, pictures):
            warnings.warn(
                f"{key!r} seems to have lost its axis of time, so {user} misreads it or leaves it "
                "out. Keep that axis, as in x[-1:]",
                stacklevel=2,
            )


@lru_cache(256)
def warn_if_lost_as_floats(facts: Facts, converted: tuple[str, ...], needs_colours: bool) -> None:
    before = schema_of(facts)
    after = before | {key: Field(before[key].shape, np.float32) for key in converted}
    pictures = kinds.pictures(after)
    for key in converted:
        had_colours, has_colours = (kinds.has_three_colours(key, s[key]) for s in (before, after))
        if key not in pictures or (needs_colours and had_colours > has_colours):
            warnings.warn(
                f"as floats, {key!r} does not count as colour, so transforms after ToFloat may "
                "leave it out or miss its camera. Name it in their keys=, or use rename=",
                stacklevel=2,
            )


def warn_of_foreign_intrinsics(schemas: Sequence[Mapping[str, Field]]) -> None:
    """Transforms see the keys of all sources of a mixture at once."""
    union = {key: field for schema in schemas for key, field in schema.items()}
    together = kinds.intrinsics(union, kinds.pictures(union))
    for schema in schemas:
        for key, own in kinds.intrinsics(schema, kinds.pictures(schema)).items():
            if key in together and not set(own) <= set(together[key]):
                warnings.warn(
                    f"{key!r} describes {own} in one source, but in the mixture it moves with "
                    f"{together[key]}. Give it its camera's name with that source's rename",
                    stacklevel=3,
                )
