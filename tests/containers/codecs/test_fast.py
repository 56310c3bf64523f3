import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from containers.codecs import fast

DTYPES = st.sampled_from(["u1", "?", "i1", "u2", "f2", "f4", "i8", "c16"])


def decoded(data, like):
    fast.decode(data, out := np.empty_like(like))
    return out


@given(arrays(DTYPES, array_shapes(min_dims=0, max_dims=4, max_side=9)))
def test_any_array_comes_back_bit_for_bit(array):
    assert decoded(fast.encode(array), array).tobytes() == array.tobytes()


@pytest.mark.parametrize("shape", [(5, 8, 3), (5, 7, 3), (1, 16, 4), (6, 1, 3)])
@pytest.mark.parametrize("steps", [0, 1, 2, 3, 7, 11, 15])
def test_every_filter_is_undone(shape, steps):
    import imagecodecs

    array = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    data = b"F" + bytes([steps]) + imagecodecs.zstd_encode(fast._filter(array, steps))
    assert np.array_equal(decoded(data, array), array)


@pytest.mark.parametrize("other", [(8, 8), (8, 32)])
def test_an_array_of_another_size_is_refused(other):
    with pytest.raises(Exception, match="size|too small"):
        decoded(fast.encode(np.zeros((8, 16), np.uint8)), np.zeros(other, np.uint8))


def test_repeats_are_matched_and_noise_is_still_compressed():
    rng = np.random.default_rng(0)
    tiled = np.tile(rng.integers(0, 256, (8, 8, 3), np.uint8), (16, 16, 1))
    noise = rng.integers(0, 16, (128, 128), np.uint8)
    for array, share in [(tiled, 0.02), (noise, 0.51)]:
        assert len(data := fast.encode(array)) < share * array.nbytes
        assert np.array_equal(decoded(data, array), array)


def test_photographs_and_depth_take_at_most_a_tenth_more_than_png(specimens):
    files = [*specimens.glob("rgbd-redwood/*/*0.*"), *specimens.glob("rgbd-redwood/other*/*")]
    files += specimens.glob("frames-cutie/images/*/00000.jpg")
    assert len(files) >= 6
    for file in files:
        pixels = np.array(Image.open(file))[100:324, 200:424]
        Image.fromarray(pixels).save(png := io.BytesIO(), "PNG")
        assert len(fast.encode(pixels)) <= 1.1 * png.tell(), file
