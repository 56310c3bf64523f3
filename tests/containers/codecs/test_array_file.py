import io
import os
import pickle
from collections import OrderedDict

import numpy as np
import pytest

from containers.codecs import array_file

ARRAYS = {
    "plain": np.arange(6, dtype=np.float32).reshape(2, 3),
    "fortran": np.asfortranarray(np.arange(6).reshape(2, 3)),
    "permuted": np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2),
    "swapped": np.arange(3, dtype=">u2"),
    "empty": np.zeros((0, 2)),
    "scalar": np.float32(1.5),
    "words": np.array(["a", "bcd"]),
    "list": [1, 2],
}


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_pickled_arrays_load_under_every_protocol(protocol):
    loaded = array_file.decode(pickle.dumps({"in": OrderedDict(ARRAYS)}, protocol), ".pickled")
    assert list(loaded) == [f"in/{name}" for name in ARRAYS]
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(loaded[f"in/{name}"], array)
        assert loaded[f"in/{name}"].dtype.name == np.asarray(array).dtype.name


def test_a_pickle_cannot_run_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(pickle.UnpicklingError, match=r"refused \w+\.mkdir"):
        array_file.decode(pickle.dumps({"a": MakesAFolder()}), ".pickled")
    assert not (tmp_path / "made").exists()


def test_object_arrays_are_refused_everywhere():
    objects, file = np.array([{}, None]), io.BytesIO()
    np.savez(file, a=objects)
    with pytest.raises(ValueError, match="allow_pickle"):
        array_file.decode(file.getvalue(), ".npz")
    with pytest.raises(pickle.UnpicklingError, match="dtype object"):
        array_file.decode(pickle.dumps(objects), ".pkl")
