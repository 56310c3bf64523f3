"""info, check and view."""

import json
import shutil

import h5py
import numpy as np
import pytest
from PIL import Image, ImageDraw

from containers import Container, open_store
from containers.tools import sheet
from dataloader import SeqDataLoader
from tests.support import anchors, command, edit, snapshot, write_dataset, write_frames


def test_info_gives_counts_keys_and_sizes(own_data):
    shutil.rmtree(own_data / "depth")
    (own_data / "containers/000004_000003.json").unlink()
    summary = json.loads(command("info", own_data, "--json").stdout)
    sizes = [path.stat().st_size for path in own_data.glob("rgb/*")]
    rgb = summary["keys"]["obs/rgb"]
    assert (summary["sequences"], summary["frames"], summary["gaps"]) == (5, 29, 1)
    assert summary["lengths"] == {"min": 1, "median": 5, "max": 11}
    assert (rgb["shape"], rgb["dtype"], rgb["decoded_bytes"]) == ([8, 8, 3], "uint8", 192)
    assert min(sizes) <= rgb["stored_bytes"] <= max(sizes)
    text = command("info", own_data, "--option", 'dtypes={"id": "int16"}').stdout
    assert "int16" in text and "obs/depth is unreadable" in text and "framefeed check" in text


def test_check_passes_sound_data_and_writes_nothing(data):
    before, result = snapshot(data), command("check", data)
    assert (result.exit_code, result.stdout) == (0, "30 frames checked: no problems\n")
    assert snapshot(data) == before


def test_check_lists_every_problem_once(tmp_path, workers):
    root = write_dataset(tmp_path, [70, 70, 70])
    for name in (
        "containers/000002_000000",
        "containers/000002_000050",
        "containers/000002_000060",
    ):
        (root / f"{name}.json").unlink()
    (root / "rgb/000000_000000.png").unlink()
    (root / "depth/000000_000000.png").write_bytes(b"not a picture")
    Image.new("RGB", (3, 3)).save(root / "rgb/000001_000069.png")
    (root / "containers/000000_000065.json").write_text('{"id":')
    edit(
        root / "containers/000001_000002.json",
        lambda c: c.update(action=[0, float("nan")], id=None),
    )

    result = command("check", root, "--json", "--num-workers", workers)
    expected = [
        ("gap", None, None, "000002_000050.json"),
        ("gap", None, None, "000002_000060.json"),
        ("gap", None, None, "000002_000000.json"),
        ("missing", 0, 0, "rgb/000000_000000.png"),
        ("damaged", 0, 0, "depth/000000_000000.png"),
        ("damaged", 0, 65, "000000_000065.json"),
        ("nan", 1, 2, "1 of 2 values of 'action'"),
        ("damaged", 1, 2, "'id' holds null"),
        ("damaged", 1, 69, "uint8[3, 3, 3]"),
    ]
    assert result.exit_code == 1
    for problem, (*where, words) in zip(
        json.loads(result.stdout)["problems"], expected, strict=True
    ):
        assert [problem[name] for name in ("kind", "sequence", "frame")] == where
        assert words in problem["message"]
    assert "gap" not in command("check", root, "--option", "allow_gaps=true").stdout


def test_check_finds_each_bad_frame_among_many_numbers(tmp_path):
    values = np.ones((3000, 2), np.float32)
    values[[0, 1023, 1024, 1290, 2999], 1] = np.nan
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        action = file.create_dataset("action", data=values, chunks=(2, 2), fletcher32=True)
        start = action.id.get_chunk_info_by_coord((1300, 0)).byte_offset
    data = bytearray(path.read_bytes())
    data[start] ^= 1
    path.write_bytes(data)
    problems = json.loads(command("check", path, "--json", "--num-workers", 0).stdout)["problems"]
    assert [(each["frame"], each["kind"]) for each in problems] == [
        *((frame, "nan") for frame in (0, 1023, 1024, 1290)),
        (1300, "damaged"),
        (1301, "damaged"),
        (2999, "nan"),
    ]


def test_check_reports_a_key_whose_files_are_all_gone(own_data):
    shutil.rmtree(own_data / "rgb")
    result = command("check", own_data)
    assert (
        result.exit_code == 1
        and "missing: no sampled frame has a readable 'obs/rgb'" in result.stdout
    )


def test_view_shows_the_frames_of_the_chosen_sequence(data, tmp_path):
    result = command("view", data, "-o", tmp_path / "sheet.png", "--sequence", 4, "--columns", 3)
    pixels = np.array(Image.open(tmp_path / "sheet.png")).reshape(-1, 3)
    colours, counts = np.unique(pixels, axis=0, return_counts=True)
    large = colours[counts > 100 * 100].tolist()
    assert result.exit_code == 0
    assert [colour for colour in large if colour[2] == 1] == [[4, 0, 1], [4, 6, 1], [4, 11, 1]]
    assert any(b > 2 * r for r, _, b in large) and any(r > 100 > 10 * b for r, _, b in large)


def test_view_of_a_batch_is_the_loaders_first(data, tmp_path, monkeypatch):
    drawn, draw = [], sheet.draw
    monkeypatch.setattr(sheet, "draw", lambda *args: drawn.extend(args[1]) or draw(*args))
    command(
        "view", data, "-o", tmp_path / "b.png", "--batch-size", 3, "--window-size", 2, "--seed", 5
    )
    batch = next(iter(SeqDataLoader(data, 3, 2, seed=5, num_workers=0)))
    assert [clip.title.partition(" to")[0] for clip in drawn] == [
        f"sequence {sequence}, frames {frame}" for sequence, frame in anchors([batch])
    ]
    assert [open_store(data).read(clip.frames).id.tolist() for clip in drawn] == batch.id.tolist()


@pytest.mark.parametrize("frames", [1, 3])
def test_view_copes_with_odd_leaves(tmp_path, frames):
    np.savez(
        tmp_path / "a.npz", nan=np.full((9, 9), np.nan), hdr=np.ones((9, 9, 4)), wide=np.ones(99)
    )
    odd = {"a": "a.npz", "none": [], "flag": True, "inf": float("inf"), "words": ["é\n", "字"]}
    result = command("view", write_frames(tmp_path, [odd] * frames), "-o", tmp_path / "odd.png")
    assert result.exit_code == 0 and Image.open(tmp_path / "odd.png").height > 700


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--sequence", 5], "only 0 to 4"),
        (["-o", "x.jpg"], "end in .png"),
        (["--keys", "x"], "no key"),
        (["--window-size", 2], "needs --batch-size"),
    ],
)
def test_view_names_mistakes(data, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    result = command("view", data, *words)
    assert result.exit_code and message in result.output and not list(tmp_path.iterdir())


@pytest.fixture
def texts(monkeypatch):
    drawn, text = [], ImageDraw.ImageDraw.text
    record = lambda pen, at, words, *more: drawn.append(words) or text(pen, at, words, *more)  # noqa: E731
    monkeypatch.setattr(ImageDraw.ImageDraw, "text", record)
    return drawn


def test_view_loses_no_spike_channel_or_letter(tmp_path, texts):
    action, flow = np.zeros(9000), np.zeros((9000, 8, 8, 2), np.int8)
    action[[901, 1501]], flow[..., 1] = (np.nan, 500), 7
    Container({"größe": action, "flow": flow, "t": 1.7e9 + np.arange(9000)}).to_hdf5(
        tmp_path / "a.h5"
    )
    command("view", tmp_path / "a.h5", "-o", tmp_path / "all.png")
    assert r"gr\xf6\xdfe   float64[]   1 not finite   from 0 to 500" in texts
    assert "flow   int8[8, 8, 2]   channel 1   green is 7; black is 0 or not finite" in texts
    assert "t   float64[]   from 1.7e+09 to 1.700009e+09" in texts
    command("view", tmp_path / "a.h5", "-o", tmp_path / "one.png", "--exclude", "[ft]*")
    is_curve = (np.array(Image.open(tmp_path / "one.png")) == (0x1F, 0x77, 0xB4)).all(-1)
    assert np.ptp(is_curve.nonzero()[0]) > 70


def test_view_tells_absent_from_zero(tmp_path, texts):
    Container(action=[1, 2]).to_hdf5(tmp_path / "0.h5")
    Container(action=[1], force=[5], mask=np.ones((1, 9, 9))).to_hdf5(tmp_path / "1.h5")
    for sequence in range(2):
        words = "--keys", "force", "--keys", "mask", "--sequence", sequence
        command("view", tmp_path, "-o", tmp_path / "s.png", *words)
    assert {"force   int64[]   absent in 2", "frame 1 (absent)"} <= set(texts)
    assert "force   int64[]   all 5" in texts and texts.count("frame 0 (absent)") == 1


def test_sheets_are_no_data_and_replace_only_sheets(tmp_path):
    Container(action=np.arange(9)).to_hdf5(tmp_path / "a.h5")
    for name in ["1", "2", "3", "1"]:
        assert not command("view", tmp_path, "-o", tmp_path / f"batch{name}.png").exit_code
    assert list(open_store(tmp_path).schema) == ["action"]
    Image.new("RGB", (4, 4)).save(photo := tmp_path / "photo.png")
    assert "is no sheet" in command("view", tmp_path / "a.h5", "-o", photo).stderr
    assert Image.open(photo).size == (4, 4)


def test_advice_names_flags_and_not_arguments(own_data):
    assert "pictures need --images" in command("stats", own_data, "--keys", "*rgb").stderr
    assert "such as 0-9" in command("stats", own_data, "--sequences", "").stderr
    (own_data / "containers/000004_000003.json").unlink()
    assert "--option allow_gaps=true" in command("stats", own_data).stderr


def test_info_tells_of_keys_that_cannot_be_read(tmp_path):
    write_frames(tmp_path, [{"a": 1, "none": None}] * 2 + [{"a": 1, "none": None, "rare": 1}])
    text = command("info", tmp_path).stdout
    assert "none is unreadable" in text and "missing or unfit: rare 2\n" in text
    assert text.startswith("1 sequence; 3 frames, ")
