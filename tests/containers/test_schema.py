import numpy as np
import pytest

from containers.schema import Field, copy_rows, finish_text


@pytest.mark.parametrize("dtype", ["u1", "f4", ">i2", "c16", "M8[s]", "U3", object])
@pytest.mark.parametrize("shape", [(), (0,), (1,), (7,), (2, 3)])
@pytest.mark.parametrize("count", [3, 700])
def test_rows_are_copied_as_numpy_would(dtype, shape, count):
    rng = np.random.default_rng(0)
    whole, blank = rng.integers(0, 200, (2, 2000, *shape)).astype(dtype)
    rows, targets = rng.integers(0, 1000, count), rng.permutation(1000)[:count]
    for source in [whole, whole[::2], np.asfortranarray(whole)]:
        for out in [
            blank.copy(),
            blank.copy()[::2],
            np.asfortranarray(blank),
            blank.astype(object),
        ]:
            expected = out.copy()
            expected[targets] = source[rows]
            copy_rows(source, rows, out, targets)
            assert np.array_equal(out, expected)


@pytest.mark.parametrize(
    "texts", [[""], ["a", "a", "", "größer", "a\0b"], list(map(str, range(600)))]
)
@pytest.mark.parametrize("times", [1, 600])
def test_text_is_as_wide_as_its_longest(texts, times):
    cells = np.array(texts * 2, object).repeat(times).reshape(2, -1)
    for view in [cells, cells.T, cells[:0]]:
        found, expected = finish_text(view, Field((), str)), view.astype(str)
        assert found.dtype == expected.dtype and np.array_equal(found, expected)
