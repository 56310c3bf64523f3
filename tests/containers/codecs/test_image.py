import io

import cv2
import numpy as np
import pytest
from PIL import Image

from containers.codecs import depth, image

RED = np.full((6, 8, 3), (255, 0, 0), np.uint8)
NOISE = np.random.default_rng(0).integers(0, 256, (32, 48, 3), np.uint8)


def encoded(picture, format, **options):
    file = io.BytesIO()
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(
        file, format, **options
    )
    return file.getvalue()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP", "WEBP"])
def test_red_stays_red(format):
    np.testing.assert_allclose(image.decode(encoded(RED, format)), RED, atol=3)


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("pixels", [NOISE, NOISE[..., 0]], ids=["colour", "grey"])
def test_it_decodes_in_place_what_pillow_gives(format, pixels):
    data, out = encoded(pixels, format), np.empty(pixels.shape, np.uint8)
    assert image.decode(data, out) is out
    np.testing.assert_array_equal(out, Image.open(io.BytesIO(data)))
    larger = np.zeros((64, *pixels.shape[1:]), np.uint8)
    assert image.decode(data, larger).shape == pixels.shape and not larger.any()


def test_16_bits_survive():
    values = np.array([[0, 255, 256, 65535]], np.uint16)
    result = image.decode(encoded(values, "PNG"))
    assert result.dtype == np.uint16 and result.tolist() == values.tolist()


def test_a_palette_gives_indices_and_transparency_adds_no_channel():
    mask = Image.fromarray(np.array([[0, 1, 2]], np.uint8))
    mask.putpalette([9, 9, 9, 200, 0, 0, 0, 200, 0])
    assert image.decode(encoded(mask, "PNG", transparency=0)).tolist() == [[0, 1, 2]]
    assert image.decode(encoded(RED, "PNG", transparency=(255, 0, 0))).shape == RED.shape


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_exif_orientation_is_never_applied(format):
    exif = Image.Exif()
    exif[0x0112] = 6
    turned, plain = encoded(NOISE, format, exif=exif), encoded(NOISE, format)
    np.testing.assert_array_equal(image.decode(turned), image.decode(plain))


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_no_truncation_goes_unnoticed(format):
    data = encoded(NOISE, format)
    for length in [*range(0, len(data), 37), len(data) - 1]:
        with pytest.raises((ValueError, OSError)):
            image.decode(data[:length])


def test_float_depth_has_the_byte_order_of_opencv():
    metres = np.array([[0.5633, -1.0, np.inf, 1e-9]], "<f4")
    png = cv2.imencode(".png", metres.view(np.uint8).reshape(1, 4, 4))[1].tobytes()
    np.testing.assert_array_equal(depth.unpack(image.decode(png)), metres)


def test_pngsuite_equals_independent_decoders(specimens):
    files = sorted((specimens / "pngsuite").glob("*.png"))
    assert len(files) == 161
    for file in files:
        ours, reference = image.decode(file.read_bytes()), Image.open(file)
        if ours.dtype == np.uint16 and ours.ndim == 3:  # Pillow cuts these to 8 bits
            order = {2: [0, 3], 3: [2, 1, 0], 4: [2, 1, 0, 3]}[ours.shape[2]]
            reference = cv2.imread(str(file), cv2.IMREAD_UNCHANGED)[..., order]
        elif reference.mode == "1":
            reference = reference.convert("L")
        np.testing.assert_array_equal(ours, reference, err_msg=file.name)


def test_jpeg_specimens_equal_pillow(specimens):
    for file in (specimens / "jpeg-pillow").glob("*.jpg"):
        reference = Image.open(file)
        reference = reference.convert("RGB") if reference.mode == "CMYK" else reference
        np.testing.assert_array_equal(image.decode(file.read_bytes()), reference, err_msg=file.name)


def test_zero_padding_in_a_jpeg_is_no_damage_but_other_bytes_are():
    data = encoded(NOISE, "JPEG")
    np.testing.assert_array_equal(
        image.decode(data[:-2] + bytes(20) + data[-2:]), image.decode(data)
    )
    with pytest.raises(ValueError, match="extraneous"):
        image.decode(data[:-2] + b"x" * 20 + data[-2:])


@pytest.mark.parametrize("shape", [(200, 2), (1080, 2), (300, 3), (2000, 2, 4)])
def test_narrow_noise_comes_back_from_a_png(shape):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    assert np.array_equal(image.decode(image.encode(pixels, "png", 0)), pixels)
