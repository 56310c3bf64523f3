"""The short ways through a PNG must agree with libpng, on sound files and on damaged ones."""

import zlib

import imagecodecs
import numpy as np
import pytest

from containers.codecs import image, png

FILTERS = imagecodecs.PNG.FILTER


def picture(shape, dtype):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max + 1, shape, dtype)


@pytest.mark.parametrize("kind", [FILTERS.SUB, FILTERS.PAETH, FILTERS.ALL, FILTERS.NONE])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("shape", [(1, 1), (9, 1), (70, 301), (5, 7, 2), (150, 161, 3), (1, 6, 4)])
def test_every_layout_and_filter(kind, dtype, shape):
    pixels = picture(shape, dtype)
    data, out = imagecodecs.png_encode(pixels, filter=kind), np.zeros_like(pixels)
    assert png._inflated(png.essential_chunks(data), out) is not None
    assert image.decode(data, out) is out and np.array_equal(out, pixels)


@pytest.mark.parametrize("kind", [FILTERS.SUB, FILTERS.PAETH])
def test_no_flipped_bit_passes(kind):
    pixels = picture((6, 5), np.uint16)
    data = imagecodecs.png_encode(pixels, filter=kind)
    for at in range(len(png.SIGNATURE), len(data) - 4):  # libpng does not read the end's checksum
        damaged = bytearray(data)
        damaged[at] ^= 1 << at % 8
        with pytest.raises((ValueError, RuntimeError, IndexError)):
            image.decode(bytes(damaged))


@pytest.mark.parametrize("cut", [1, 6])
def test_too_few_rows_under_good_checksums_are_refused(cut):
    header, _, end = png.essential_chunks(imagecodecs.png_encode(picture((4, 5), np.uint8)))
    rows = png._chunk(b"IDAT", zlib.compress((b"\1abcde" * 4)[:-cut]))
    with pytest.raises(RuntimeError):
        image.decode(b"".join([png.SIGNATURE, header, rows, end]))


def test_a_bad_stream_under_good_checksums_is_refused_but_surplus_rows_are_not():
    header, _, end = png.essential_chunks(imagecodecs.png_encode(picture((4, 5), np.uint8)))

    def decoded(stream):
        return image.decode(b"".join([png.SIGNATURE, header, png._chunk(b"IDAT", stream), end]))

    stream = zlib.compress(b"\0abcde" * 5, level=0)
    assert decoded(stream).tobytes() == b"abcde" * 4
    with pytest.raises(ValueError, match="damaged"):
        decoded(stream.replace(b"c", b"x", 1))
