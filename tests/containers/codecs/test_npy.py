import io
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays, scalar_dtypes

from containers.codecs import npy


def saved(save, *args, **kwargs):
    save(file := io.BytesIO(), *args, **kwargs)
    return file.getvalue()


@given(arrays(scalar_dtypes(), array_shapes(min_dims=0, min_side=0)))
def test_any_array_is_loaded_bit_for_bit(array):
    for own in [array, array.T]:
        loaded = [
            npy.load(saved(np.save, own)),
            npy.load(saved(np.save, own) + b"more"),
            npy.load(saved(np.lib.format.write_array, own, (2, 0))),
            npy.load(saved(np.savez, a=own))["a"],
            npy.load(saved(np.savez_compressed, a=own))["a"],
        ]
        for each in loaded:
            assert (each.dtype, each.shape, each.tobytes()) == (own.dtype, own.shape, own.tobytes())


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_every_cut_is_refused(save):
    data = saved(save, np.arange(4))
    for size in range(len(data)):
        with pytest.raises((ValueError, EOFError, zipfile.BadZipFile)):
            npy.load(data[:size])


def test_an_archive_gives_the_wanted_arrays_and_checks_only_those():
    data = saved(np.savez, a=np.frombuffer(b"sound", np.uint8), b=[1]).replace(b"sound", b"wound")
    assert npy.load(data, ["b"]) == {"b": 1}
    with pytest.raises(zipfile.BadZipFile, match="CRC"):
        npy.load(data, ["b", "c"])
