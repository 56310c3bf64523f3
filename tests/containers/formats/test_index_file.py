import os

import pytest

from containers import open_store
from containers.formats.per_frame import tables
from tests.support import python, write_frames


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FRAMEFEED_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def folder(tmp_path):
    return write_frames(tmp_path / "data", [{"x": 1, "t": "a"}, {"x": 2, "t": "b"}])


def values(folder):
    return open_store(folder).read(slice(None)).x.tolist()


def test_the_second_open_parses_nothing(cache, folder, monkeypatch):
    first = open_store(folder).read([0, 1])
    monkeypatch.setattr(tables, "parse_in_parallel", None)
    assert open_store(folder).read([0, 1]) == first


def test_an_edit_is_never_served_stale(cache, folder):
    path = folder / "000000_000001.json"
    for digit in range(3, 9):
        values(folder)
        before = path.stat()
        path.write_text(f'{{"x": {digit}, "t": "b"}}')
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert values(folder) == [1, digit]
    path.unlink()
    assert values(folder) == [1]


@pytest.mark.parametrize("keep", [0, 10, -9, -1])
def test_a_truncated_index_is_rebuilt(cache, folder, keep):
    values(folder)
    [index] = cache.glob(f"containers/{'?' * 32}")
    whole = index.read_bytes()
    index.write_bytes(whole[:keep])
    assert values(folder) == [1, 2] and index.read_bytes() == whole


def test_an_index_with_a_damaged_header_is_rebuilt(cache, folder):
    values(folder)
    [index] = cache.glob(f"containers/{'?' * 32}")
    index.write_bytes(index.read_bytes().replace(b"<i8", b"<f8"))
    assert values(folder) == [1, 2]


def test_an_unwritable_cache_folder_costs_a_warning(cache, folder):
    cache.write_text("a file is in the way")
    with pytest.warns(UserWarning, match="FRAMEFEED_CACHE"):
        assert values(folder) == [1, 2]


def test_processes_that_open_together_build_once(cache, folder):
    code = """
        import sys, time
        from containers import open_store
        from containers.formats.per_frame import tables

        parse = tables.parse_in_parallel
        tables.parse_in_parallel = lambda *a: (print("built"), time.sleep(1), parse(*a))[2]
        print(open_store(sys.argv[1]).read([0, 1]).x.tolist())
    """
    outputs = [each.communicate()[0] for each in [python(code, folder) for _ in range(4)]]
    assert sorted(outputs) == ["[1, 2]\n"] * 3 + ["built\n[1, 2]\n"]
