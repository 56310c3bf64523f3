import h5py
import pytest

from containers import open_store
from containers.formats.detection import detect
from tests.containers.formats.readings import opened


def files(root, *names):
    """A size may follow a name, after a colon."""
    for name, _, size in (name.partition(":") for name in names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(bytes(int(size or 100)))
    return root


@pytest.mark.parametrize(
    ("names", "format", "place"),
    [
        (["containers/0_0.json", "rgb/0_0.png"], "containers", ""),
        (["0.json", "1.json", "0.png", "1.png"], "containers", ""),
        (["0.json", "1.json", "2.json", "preview.mp4:9000"], "containers", ""),
        (["calibration_1.json", "rgb/0.png"], "frames", ""),
        (["containers/0.png", "boats/0.png"], "frames", ""),
        (["rgb/0.png:9000", "rgb/1.png:9000", "preview.mp4"], "frames", ""),
        (["a/clip.MP4:9000", "thumbnail.jpg"], "video", ""),
        (["0.mp4", "0.json", "1.mp4", "1.json"], "video", ""),
        (["episode_0.hdf5:9000", "episode_0.json", "episode_0_qpos.png"], "hdf5", ""),
        (["meta/info.json", "videos/0.mp4"], "lerobot", ""),
        (["download/set/meta/info.json", "README.md"], "lerobot", "download/set"),
        (["replay.zarr/.zgroup", "__MACOSX/replay.zarr/.zgroup"], "zarr", "replay.zarr"),
        (["cups.zarr.zip", "sources.zip"], "zarr", "cups.zarr.zip"),
    ],
)
def test_a_folder_is_recognised(tmp_path, names, format, place):
    assert detect(files(tmp_path, *names)) == (format, tmp_path / place)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a.bag", "b.bag", "notes.txt"], "Its files are 2 .bag, 1 .txt.*format="),
        (["0.tif", "1.tif"], "2 .tif.*format='frames' and decoders="),
        (["0.png", "0.mp4"], "1 like 0.png.*format='frames'"),
        (["a/.zgroup", "b/meta/info.json"], "more than one data set, such as a, b; give one's"),
        (["a/.zgroup", "videos/0.mp4"], "such as a, videos/0.mp4"),
    ],
)
def test_an_unknown_layout_says_what_was_found_and_what_to_do(tmp_path, names, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        open_store(files(tmp_path, *names))


def test_wrong_paths_formats_and_options_are_explained(tmp_path):
    files(tmp_path, "run.bag", "0.png")
    with pytest.raises(FileNotFoundError, match="absent does not exist"):
        open_store(tmp_path / "absent")
    with pytest.raises(ValueError, match="run.bag is a file of no known format"):
        open_store(tmp_path / "run.bag")
    with pytest.raises(ValueError, match="format must be one of .*'hdf5'.* got 'h5'"):
        open_store(tmp_path, format="h5")
    with pytest.raises(TypeError, match="no option 'stream' for the format 'frames'.* layout"):
        open_store(tmp_path, stream=1)


def test_a_file_is_known_by_its_link_or_by_the_format_option(tmp_path):
    with h5py.File(blob := tmp_path / "3f786850e387", "w") as file:
        file["action"] = [4, 5]
    (tmp_path / "episode.hdf5").symlink_to(blob)
    assert opened(tmp_path / "episode.hdf5").read([1]).action == 5
    assert opened(blob, format="hdf5").read([1]).action == 5
