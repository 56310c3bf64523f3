import cv2
import numpy as np
import pytest

from containers.codecs import image
from containers.codecs.row_sums import row_sums


@pytest.mark.parametrize("pixel", [1, 2, 3, 4, 6, 8])
@pytest.mark.parametrize(
    "size", [(1, 1), (3, 700), (700, 3), (512, 128), (512, 129), (128, 543), (257, 256)]
)
def test_they_are_numpy_s_running_sums(size, pixel):
    cells = np.random.default_rng(0).integers(0, 256, (*size, pixel), np.uint8)
    expected = cells.cumsum(1, np.uint8).reshape(len(cells), -1)
    assert np.array_equal(row_sums(cells), expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [(), (3,), (4,)])
def test_a_large_png_of_opencv_decodes_as_with_opencv(channels, dtype):
    noise = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (240, 301, *channels), dtype)
    data = cv2.imencode(".png", noise)[1].tobytes()
    expected = noise[..., [2, 1, 0, 3][: channels[0]]] if channels else noise
    decoded = image.decode(data)
    assert decoded.dtype == dtype and np.array_equal(decoded, expected)
