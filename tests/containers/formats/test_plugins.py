import shutil
import sys
import textwrap

import numpy as np
import pytest
from PIL import Image

from containers import open_store
from containers.formats import plugins
from tests.containers.formats.readings import RED, assert_holds, assert_workers_agree, opened
from tests.support import command, write_frames

MODULE = """
    import io

    import numpy as np

    from containers import Field


    def decode(data):
        return np.array(data.split(), np.int32)


    def load(data):
        return np.load(io.BytesIO(data))


    class Counts:
        schema = {"count": Field((), np.int32)}

        def __init__(self, path, *, factor=1):
            self._values = decode((path / "all" if path.is_dir() else path).read_bytes()) * factor
            self.lengths = [len(self._values)]

        @staticmethod
        def detect(path):
            return path.suffix == ".counts"

        def read(self, frames, keys=None, out=None):
            return {"count": self._values[frames]}
"""
ENTRY_POINTS = """
    [framefeed.formats]
    counts = acme_data:Counts

    [framefeed.codecs]
    ints = acme_data:decode
    png = acme_data:decode
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays a package out as pip would."""

    def install(entry_points=ENTRY_POINTS):
        (record := tmp_path / "site/acme_data-1.0.dist-info").mkdir(parents=True)
        (record / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-data\nVersion: 1.0\n")
        (record / "entry_points.txt").write_text(textwrap.dedent(entry_points))
        (record.parent / "acme_data.py").write_text(textwrap.dedent(MODULE))
        monkeypatch.syspath_prepend(record.parent)
        plugins._entry_points.cache_clear()
        (root := tmp_path / "data").mkdir()
        return root

    yield install
    plugins._entry_points.cache_clear()
    sys.modules.pop("acme_data", None)


def test_a_registered_format_is_detected_and_read_in_workers(install):
    (path := install() / "run.counts").write_text("1 2 3 4 5")
    assert_holds(store := opened(path), [5], {"count": np.arange(1, 6, dtype=np.int32)})
    assert_workers_agree(store)


def test_a_registered_format_takes_its_own_options_and_the_common_ones(install):
    (path := install() / "run.txt").write_text("1 2 3")
    store = opened(path, format="counts", factor=10, lengths=2, dtypes={"count": float})
    assert_holds(store, [2], {"count": np.array([10.0, 20])})
    with pytest.raises(TypeError, match="no option 'scale' for the format 'counts'.* factor"):
        open_store(path, format="counts", scale=2)


def test_a_registered_codec_serves_frame_folders_and_containers(install):
    root = install()
    for frame in range(4):
        (root / f"{frame}.INTS").write_text(f"{frame} 7")
    values = np.array([[frame, 7] for frame in range(4)], np.int32)
    assert_holds(store := opened(root), [4], {"image": values})
    assert_workers_agree(store)
    write_frames(root / "containers", [{"touch": f"../{frame}.INTS"} for frame in range(4)])
    assert_holds(opened(root), [4], {"touch": values})


def test_a_registered_codec_does_not_replace_a_built_in_one(install):
    Image.fromarray(RED).save((root := install()) / "0.png")
    assert_holds(opened(root), [1], {"image": RED[None]})


def test_a_format_with_a_built_in_ones_name_is_not_passed_over_in_silence(install):
    root = install("[framefeed.formats]\nframes = acme_data:Counts\n")
    Image.fromarray(RED).save(root / "0.png")
    with pytest.warns(UserWarning, match=r"'frames' \(acme_data:Counts\) is not used"):
        assert_holds(open_store(root), [1], {"image": RED[None]})


def test_a_broken_package_bars_no_other_data(install):
    root = install("[framefeed.formats]\nbroken = acme_absent:Store\n")
    Image.fromarray(RED).save(root / "0.png")
    assert_holds(opened(root, "the format 'broken' (acme_absent:Store)"), [1], {"image": RED[None]})
    with pytest.raises(ImportError, match="acme_absent"):
        open_store(root, format="broken")


def test_a_registered_formats_folder_is_found_from_above(install):
    (folder := (root := install()) / "run.counts").mkdir()
    (folder / "all").write_text("1 2")
    np.save(folder / "preview_0.npy", np.zeros(3))
    assert not command("view", root, "-o", root / "sheet.png").exit_code
    assert list(opened(root).schema) == ["count"]
    (root / "sheet.png").unlink()
    shutil.copytree(folder, root / "second.counts")
    assert list(opened(root, layout="{sequence}/preview_{frame}").schema) == ["image"]


@pytest.mark.parametrize("in_containers", [False, True])
@pytest.mark.parametrize("damaged", [0, 3])
def test_any_error_of_a_codec_is_damage_to_that_file(install, in_containers, damaged):
    root = install("[framefeed.codecs]\narr = acme_data:load")
    for frame in range(20):
        with open(root / f"{frame}.arr", "wb") as file:
            np.save(file, np.full(2, frame))
    (root / f"{damaged}.arr").write_bytes(b"")  # NumPy raises EOFError
    if in_containers:
        write_frames(root, [{"x": f"{frame}.arr"} for frame in range(20)])
    listed = command("check", root, "--num-workers", 0).stdout
    assert f"damaged: sequence 0, frame {damaged}:" in listed and "checked: 1 damaged" in listed
    packing = command("pack", root, root.with_name("packed"), "--num-workers", 0)
    assert f"{damaged}.arr" in packing.stderr
