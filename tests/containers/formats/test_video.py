import gc
import os
import re
import struct
import sys
import warnings
import weakref
from collections import Counter
from fractions import Fraction

import av
import numpy as np
import pytest

from containers import open_store, remembered
from containers.codecs.video import opening, timeline
from containers.codecs.video.decoder import Decoder
from containers.codecs.video.keeping import Keeping
from containers.codecs.video.packets import Listing
from containers.errors import DataError
from containers.formats import recent
from containers.formats.recent import Memory
from containers.tools.summary import summarise
from dataloader import SeqDataLoader
from tests.containers.formats.videos import (
    copy_video,
    damage_first_key_frame,
    decoded,
    join_videos,
    numbers,
    packets,
    picture,
    write_video,
)
from tests.support import exact, run_python

OPEN = "keyint=12:min-keyint=12:bframes=3:b-adapt=0:scenecut=0:open-gop=1"
OPEN_H264 = {"options": {"x264-params": OPEN.replace("12", "10")}}
OPEN_HEVC = {
    "codec": "libx265",
    "options": {"x265-params": f"{OPEN.replace('12', '10')}:log-level=none:pools=none"},
}
MPEG = {"options": {"g": "12", "bf": "2"}}
AV1 = {"codec": "libsvtav1", "options": {"g": "2", "preset": "12"}}
UNEVEN = np.cumsum([1, 1, 5, 2, 30] * 8).tolist()
IN_ORDER = {
    "pairs.mp4": {"options": {"g": "2"}},
    "no-b-frames.mp4": {"options": {"g": "12", "bf": "0"}, "audio": True, "stamps": range(9, 49)},
    "pairs-hevc.mp4": {
        "codec": "libx265",
        "options": {"x265-params": "keyint=2:bframes=0:log-level=none:pools=none"},
    },
    "pairs-av1.mp4": AV1,
}
KINDS = {
    **IN_ORDER,
    "pairs.mkv": {"options": {"g": "2"}},
    "b-frames.mp4": {},
    "b-frames.mkv": {},
    "b-frames.ts": {},
    "b-frames.avi": {},
    "bare.h264": {},
    "open.mp4": OPEN_H264,
    "open.mkv": OPEN_H264,
    "open.ts": OPEN_H264,
    "open-hevc.mp4": OPEN_HEVC,
    "open-hevc.ts": OPEN_HEVC,
    "refresh.mp4": {"options": {"x264-params": "keyint=8:intra-refresh=1:bframes=0:scenecut=0"}},
    "mpeg2.ts": {"codec": "mpeg2video", **MPEG},
    "mpeg2.mpg": {"codec": "mpeg2video", **MPEG},
    "mpeg4.mp4": {"codec": "mpeg4", **MPEG},
    "mpeg4.avi": {"codec": "mpeg4", **MPEG},
    "plain.avi": {"codec": "mpeg4", "options": {"g": "12"}},
    "jpeg.avi": {"codec": "mjpeg", "options": {}, "pixels": "yuvj420p"},
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"g": "12", "cpu-used": "8"}},
    "fragments.mp4": {"muxer": {"movflags": "frag_keyframe+empty_moov"}},
    "uneven.mp4": {"stamps": UNEVEN},
    "uneven.mkv": {"stamps": UNEVEN},
    "late.mp4": {"stamps": range(500, 540)},
    "late.mkv": {"stamps": range(500, 540)},
    "late.ts": {"stamps": range(500, 540)},
    "audio.mp4": {"audio": True},
    "audio.mkv": {"audio": True},
}


@pytest.fixture
def forgetful(monkeypatch):
    """No decoded frame is kept, so that every step back is a seek."""
    monkeypatch.setattr(Memory, "keep", lambda *arguments: None)


@pytest.fixture
def skipping(monkeypatch):
    """As when memory is full: no frame is wanted but the one that is read."""
    monkeypatch.setattr(Keeping, "frames", lambda *_: 0)


@pytest.fixture
def work(monkeypatch):
    counts, make, go_to, decode = Counter(), Decoder.__init__, Decoder._go_to, Decoder.decode

    def making(self, *arguments):
        counts["decoders"] += 1
        make(self, *arguments)

    def seeking(self, *arguments):
        counts["seeks"] += 1
        return go_to(self, *arguments)

    def decoding(self, number, passed):
        return decode(self, number, lambda *shown: (counts.update(["frames"]), passed(*shown)))

    monkeypatch.setattr(Decoder, "__init__", making)
    monkeypatch.setattr(Decoder, "_go_to", seeking)
    monkeypatch.setattr(Decoder, "decode", decoding)
    return counts


def whole(store, key="video"):
    return store.read(range(sum(store.lengths)))[key]


def assert_equals_pyav(path, stream=0, most=40):
    expected, store = list(decoded(path, stream)), open_store(path, stream=stream)
    assert store.lengths.tolist() == [len(expected)]
    shuffled = np.random.default_rng(0).permutation(len(expected))[:most]
    for frame in [*shuffled, *range(len(expected))]:
        assert np.array_equal(store.read([frame]).video[0], expected[frame]), frame
    return store


@pytest.mark.parametrize("name", KINDS)
def test_every_frame_is_exact_in_any_order(name, tmp_path, forgetful):
    store = assert_equals_pyav(write_video(tmp_path / name, **KINDS[name]))
    assert numbers(whole(store)) == list(range(40))
    stamps = np.array(KINDS[name].get("stamps", range(40)))
    assert np.allclose(whole(store, "timestamp"), (stamps - stamps[0]) / 25)
    assert store.fps == (None if "uneven" in name else 25)


@pytest.mark.skipif(opening.major_version(av) < 17, reason="alone, it ignores the colour matrix")
def test_every_specimen_equals_a_sequential_decode(specimens):
    files = sorted(specimens.glob("video-*/*"))
    assert len(files) == 8
    for file in files:
        assert_equals_pyav(file)
    assert_equals_pyav(specimens / "video-torchcodec/nasa_13013.mp4", stream=1)


@pytest.mark.parametrize("folder", ["video-decord", "video-torchcodec"])
def test_specimens_of_unlike_sizes_give_one_warning_and_can_be_resized(specimens, folder):
    with pytest.warns(UserWarning, match="resize=") as caught:
        store = open_store(specimens / folder)
    assert len(caught) == 1
    with pytest.raises(DataError, match=r"(video_90.mov|h264_10bits.mp4) is .*resize="):
        store.read([store.lengths[0]])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        store = open_store(specimens / folder, resize=(8, 8))
    assert store.read(np.cumsum(store.lengths) - 1).video.shape == (4, 8, 8, 3)


def test_every_frame_of_a_file_of_another_size_counts_as_unfit(tmp_path):
    for name in "ac":
        write_video(tmp_path / f"{name}.mp4")
    write_video(tmp_path / "b.mp4", [np.zeros((18, 22, 3), np.uint8)] * 7)
    with pytest.warns(UserWarning, match="resize="):
        stores = open_store(tmp_path), open_store(tmp_path, resize=8)
    assert [summarise(store)["keys"]["video"]["unfit_frames"] for store in stores] == [7, 0]


@pytest.mark.filterwarnings("ignore:.*resize=")
@pytest.mark.parametrize(("small", "grey"), ["bd", "db"])
def test_a_file_that_resizing_does_not_cure_still_counts_as_unfit(tmp_path, small, grey):
    for name in "ace":
        write_video(tmp_path / f"{name}.mkv")
    write_video(tmp_path / f"{small}.mkv", [np.zeros((18, 22, 3), np.uint8)] * 7)
    depths = [av.VideoFrame.from_ndarray(np.zeros((64, 80), np.uint16), "gray16le")] * 5
    write_video(tmp_path / f"{grey}.mkv", depths, "ffv1", {}, pixels="gray16le")
    assert summarise(open_store(tmp_path, resize=8))["keys"]["video"]["unfit_frames"] == 5


def test_frames_that_an_edit_list_hides_are_no_frames(tmp_path, forgetful):
    store = assert_equals_pyav(write_video(tmp_path / "a.mp4", stamps=range(-5, 35)))
    assert numbers(whole(store)) == list(range(5, 40))


def test_a_recording_that_starts_between_key_frames_starts_at_the_next(tmp_path, forgetful):
    path = write_video(tmp_path / "a.ts", **OPEN_H264)
    path.write_bytes(path.read_bytes()[packets(path)[3][0] :])
    with pytest.warns(UserWarning, match="lacks a key frame"):
        store = open_store(path)
    assert numbers(store.read([29, 0, 15]).video) == [39, 10, 25]


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
@pytest.mark.parametrize("kind", ["open.mp4", "open-hevc.mp4"])
def test_a_copy_from_an_open_key_frame_on_starts_there(tmp_path, kind, suffix, forgetful):
    source = write_video(tmp_path / kind, **KINDS[kind])
    path = copy_video(source, tmp_path / f"copy.{suffix}", slice(9, None))  # frame 9 comes after 10
    assert numbers(whole(assert_equals_pyav(path))) == list(range(10, 40))


@pytest.mark.filterwarnings("ignore:.*has lost data")  # the packets' counters start anew
@pytest.mark.parametrize("starts", [(200, 10), (10, 200, 100), (10, 11), (10, 10), (10, 200)])
def test_joined_recordings_keep_their_order_whatever_their_stamps(tmp_path, starts, forgetful):
    parts = []
    for number, start in enumerate(starts):
        frames, stamps = range(20 * number, 20 * number + 20), range(start, start + 40, 2)
        parts.append(write_video(tmp_path / "part.ts", frames, stamps=stamps).read_bytes())
    (path := tmp_path / "joined.ts").write_bytes(b"".join(parts))
    assert numbers(whole(assert_equals_pyav(path))) == list(range(20 * len(starts)))


def stamped_in_the_order_of_decoding(folder):
    source, path = write_video(folder / "a.mp4"), folder / "b.mp4"
    with av.open(str(source)) as old, av.open(str(path), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0], opaque=True)
        for number, packet in enumerate(each for each in old.demux() if each.size):
            packet.pts = packet.dts = number * packet.duration
            packet.stream = stream
            new.mux(packet)
    return path


def test_stamps_in_the_order_of_decoding_are_not_believed(tmp_path, forgetful):
    path = stamped_in_the_order_of_decoding(tmp_path)
    assert numbers(whole(assert_equals_pyav(path))) == list(range(40))


def test_such_stamps_beyond_the_frames_that_are_tried_are_an_error(
    tmp_path, monkeypatch, forgetful
):
    monkeypatch.setattr("containers.codecs.video.timeline._TRIED", 1)
    store = open_store(stamped_in_the_order_of_decoding(tmp_path))
    for frame in (2, 1, 15):
        with pytest.raises(DataError, match="another order than their stamps"):
            store.read([frame])


def test_a_trimmed_copy_ends_before_the_frames_that_it_lost(tmp_path):
    path = copy_video(write_video(tmp_path / "a.mp4"), tmp_path / "b.mp4", slice(30))
    assert numbers(np.array(list(decoded(path))))[-2:] == [28, 32]
    with pytest.warns(UserWarning, match="cut short after 29 frames"):
        assert open_store(path).fps == 25


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_the_ntsc_rate_is_found_despite_rounded_stamps(tmp_path, name):
    path = write_video(tmp_path / name, 90, rate=Fraction(30000, 1001))
    assert open_store(path).fps == pytest.approx(30000 / 1001, rel=1e-9)


def test_a_phone_video_is_turned_upright(tmp_path):
    data = bytearray(write_video(path := tmp_path / "a.mp4", [5, 6]).read_bytes())
    clockwise = 0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30
    struct.pack_into(">9i", data, data.index(b"tkhd") + 44, *clockwise)
    path.write_bytes(data)
    stored = whole(open_store(path, rotate=False))
    assert numbers(stored) == [5, 6]
    assert np.array_equal(whole(open_store(path)), np.rot90(stored, -1, (1, 2)))


def test_tags_need_not_be_utf_8(tmp_path):
    data = write_video(path := tmp_path / "a.mkv", [5, 6]).read_bytes()
    assert b"Lavf" in data  # the name of the program that wrote it
    path.write_bytes(data.replace(b"Lavf", "Café".encode("latin-1")))
    assert numbers(whole(open_store(path))) == [5, 6]


def test_depth_of_16_bits_and_an_odd_size_is_exact(tmp_path):
    depth = np.random.default_rng(0).integers(0, 65536, (3, 17, 23), np.uint16)
    depth[:, 0, :4] = 0, 255, 256, 65535
    found = whole(open_store(write_video(tmp_path / "a.mkv", depth, "ffv1", {}, pixels="gray16le")))
    assert found.dtype == np.uint16 and np.array_equal(found, depth)


def test_colour_of_an_odd_size(tmp_path):
    frames = [picture(n, 35, 51) for n in range(5)]
    store = assert_equals_pyav(write_video(tmp_path / "a.webm", frames, "libvpx-vp9", {}))
    assert store.schema["video"].shape == (35, 51, 3) and numbers(whole(store)) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("codec", ["libx264", "libvpx-vp9"])
@pytest.mark.parametrize("is_full", [False, True], ids=["limited", "full"])
@pytest.mark.parametrize("matrix", [(6, 0.299, 0.114), (1, 0.2126, 0.0722)], ids=["601", "709"])
def test_colours_follow_the_stated_matrix_and_range(tmp_path, codec, is_full, matrix):
    (space, red, blue), colours, frames = matrix, [(255, 0, 0), (40, 180, 90), (30, 30, 30)], []
    for r, g, b in np.array(colours) / 255:
        y = red * r + (1 - red - blue) * g + blue * b
        yuv = np.array([y, (b - y) / (2 - 2 * blue), (r - y) / (2 - 2 * red)])
        yuv = yuv * 255 + (0, 128, 128) if is_full else yuv * (219, 224, 224) + (16, 128, 128)
        planes = np.uint8(yuv.round().clip(0, 255)).repeat([1024, 256, 256]).reshape(48, 32)
        frames.append(av.VideoFrame.from_ndarray(planes, "yuv420p"))
    lossless = {"qp": "0"} if codec == "libx264" else {"lossless": "1"}
    tags = {"colorspace": space, "color_range": 1 + is_full}
    store = open_store(write_video(tmp_path / "a.mkv", frames * 4, codec, lossless, **tags))
    for _ in range(2):  # the second time from kept frames
        assert np.abs(whole(store)[:3, 9, 9] - np.array(colours)).max() <= 3


@pytest.mark.parametrize("name", ["b-frames.mp4", "open.mp4", "b-frames.ts", "mpeg4.avi"])
def test_consecutive_frames_are_decoded_once_without_seeking(name, tmp_path, work, forgetful):
    store = open_store(write_video(tmp_path / name, **KINDS[name]))
    assert [numbers(store.read([n]).video[0]) for n in range(40)] == list(range(40))
    assert work == {"decoders": 1, "seeks": 1, "frames": 40}


def test_a_group_of_pictures_is_not_decoded_again_for_each_frame(tmp_path, work):
    store = open_store(write_video(tmp_path / "a.mp4", 48))
    assert [numbers(store.read([n]).video[0]) for n in range(48)[::-1]] == list(range(48))[::-1]
    assert work == {"decoders": 1, "seeks": 4, "frames": 48}


@pytest.mark.parametrize("goes_back", [False, True])
def test_with_memory_full_passed_frames_are_kept_only_if_they_get_used(
    goes_back, tmp_path, work, monkeypatch
):
    store, kept, keep = open_store(write_video(tmp_path / "a.mp4", 240)), [], Memory.keep
    monkeypatch.setattr(Memory, "has_room", lambda *_: False)
    monkeypatch.setattr(Memory, "keep", lambda *a: kept.append(1) or keep(*a))
    for frame in range(239, 0, -1 if goes_back else -12):
        assert numbers(store.read([frame]).video) == [frame]
    assert (len(kept) > 200) if goes_back else (len(kept) == 12)
    assert work["seeks"] < 40


@pytest.mark.parametrize("name", ["b-frames.mp4", "b-frames.ts", "open.mkv", "plain.avi"])
def test_a_late_frame_costs_only_its_own_group(name, tmp_path, work):
    store = open_store(write_video(tmp_path / name, 200, **KINDS[name]))
    assert numbers(store.read([185]).video) == [185]
    assert work["frames"] <= 12


can_skip = pytest.mark.skipif(
    not hasattr(av.VideoCodecContext, "reorder_depth"), reason="needs a newer PyAV"
)


@can_skip
@pytest.mark.parametrize("name", ["b-frames.mp4", "b-frames.ts", "late.mkv", "uneven.mp4"])
def test_b_frames_that_nothing_needs_are_skipped(name, tmp_path, work, skipping):
    path = write_video(tmp_path / name, **KINDS[name])
    assert numbers(open_store(path).read([22, 23]).video) == [22, 23]
    assert work["seeks"] == 1 and work["frames"] <= 8  # of the 12 from the key frame on
    assert_equals_pyav(path)


@can_skip
def test_which_frames_damage_spoils_does_not_depend_on_what_is_kept(tmp_path, monkeypatch):
    path = write_video(tmp_path / "a.mp4")
    good, data, counts = list(decoded(path)), path.read_bytes(), []
    for start, _ in packets(path)[13:18]:
        path.write_bytes(data[: start + 5] + b"\x80\x01" + data[start + 7 :])  # the slice's header
        for keeps in (0, 3, 64):
            monkeypatch.setattr(Keeping, "frames", lambda *_, keeps=keeps: keeps)
            counts.append(right_or_refused(path, good))
    assert counts[0::3] == counts[1::3] == counts[2::3]


@pytest.mark.parametrize("header", [0x01, 0x40, 0x49])
def test_a_frame_with_a_damaged_header_is_not_skipped_unnoticed(header, tmp_path, skipping):
    path = write_video(tmp_path / "a.mp4")
    good, data, (start, _) = list(decoded(path)), bytearray(path.read_bytes()), packets(path)[13]
    assert data[start + 4] == 0x41  # a P-frame, which the rest of its group needs
    data[start + 4] = header
    path.write_bytes(data)
    assert right_or_refused(path, good) < 30


def without_usability_information(parameters):
    """H.264's sequence parameters, up to where they would say how far frames are reordered."""
    bits, at = "".join(f"{byte:08b}" for byte in parameters[0]), 32
    for width in (0, 0, 0, 0, 2, 0, 0, 0, 0, 1, 0, 0, 3):  # 0 for an Exp-Golomb code
        at += width or 2 * (bits.index("1", at) - at) + 1
    bits = bits[:at] + "01" + "0" * (-(at + 2) % 8)
    return int(bits, 2).to_bytes(len(bits) // 8)


@can_skip
def test_no_frame_is_lost_where_a_stream_hides_how_far_it_reorders(tmp_path, skipping):
    frames = [av.VideoFrame.from_ndarray(picture(number)) for number in range(60)]
    for frame in frames[1:30]:  # more than FFmpeg looks at to guess it
        frame.pict_type = av.video.frame.PictureType.P
    options = {"x264-params": "keyint=45:bframes=7:b-adapt=0:scenecut=0"}
    source, path = write_video(tmp_path / "a.ts", frames, options=options), tmp_path / "b.ts"
    with av.open(str(source)) as old, av.open(str(path), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0], opaque=True)
        for packet in (each for each in old.demux(video=0) if each.size):
            unit = rb"(?s)(?<=\x00\x00\x01)\x67.*?(?=\x00{2,3}\x01)"
            copy = av.Packet(re.sub(unit, without_usability_information, bytes(packet)))
            copy.pts, copy.dts, copy.time_base = packet.pts, packet.dts, packet.time_base
            copy.stream = stream
            new.mux(copy)
    assert len(list(decoded(path))) < 60
    assert [numbers(open_store(path).read([n]).video[0]) for n in range(60)] == list(range(60))


@pytest.mark.parametrize("name", ["b-frames.mp4", "open.mp4", "pairs.mp4"])
def test_a_decoder_closes_its_file_without_the_garbage_collector(name, tmp_path):
    path = str(write_video(tmp_path / name, **KINDS[name]))
    decoder = Decoder(path, 0, timeline.load(path, 0))
    gc.disable()
    try:
        decoder.decode(15, lambda *_: None)
        decoder = weakref.ref(decoder)
        assert decoder() is None
    finally:
        gc.enable()


def right_or_refused(path, good):
    """How many frames could be read."""
    count = 0
    try:
        store = open_store(path)
    except DataError as error:
        assert path.name in str(error)
        return 0
    for frame in np.random.default_rng(0).permutation(store.lengths[0]):
        try:
            assert np.array_equal(store.read([frame]).video[0], good[frame]), frame
            count += 1
        except DataError as error:
            assert path.name in str(error)
    return count


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi"])
def test_a_truncated_video_never_gives_a_wrong_frame(tmp_path, name):
    path = write_video(tmp_path / name, muxer={"movflags": "faststart"} if "mp4" in name else {})
    good, data = list(decoded(path)), path.read_bytes()
    for start, size in packets(path)[24:30]:
        for end in (start, start + size // 2):
            path.write_bytes(data[:end])
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                assert 18 <= right_or_refused(path, good) < 30
            if name != "a.ts":  # which states no length
                assert [f"{name} is cut short" in str(each.message) for each in caught] == [True]


def test_half_a_packet_of_vp9_is_no_frame(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (6, 64, 80, 3), np.uint8)
    path = write_video(tmp_path / "a.mp4", noise, "libvpx-vp9", {}, muxer={"movflags": "faststart"})
    good, (start, size) = list(decoded(path)), packets(path)[4]
    path.write_bytes(path.read_bytes()[: start + size // 2])
    with pytest.warns(UserWarning, match="cut short after 4 frames"):
        assert right_or_refused(path, good) == 4


def test_a_damaged_first_key_frame_gives_a_warning(tmp_path):
    damage_first_key_frame(path := write_video(tmp_path / "a.mp4"))
    with pytest.warns(UserWarning, match="lacks a key frame for its first 0.48 s"):
        assert numbers(whole(open_store(path))) == list(range(12, 40))


@pytest.mark.parametrize("has_read", [False, True])
def test_a_video_that_was_replaced_is_refused_and_never_skipped(tmp_path, has_read):
    store = open_store(path := write_video(tmp_path / "a.mp4"))
    if has_read:
        store.read([0])
        recent.close_files(object)
    write_video(path, range(100, 150))
    with pytest.raises(OSError, match=r"a\.mp4 has changed") as caught:
        store.read([30])
    assert not isinstance(caught.value, ValueError)


@pytest.mark.parametrize("name", ["b-frames.mp4", "open.mp4", "mpeg4.mp4"])
def test_damage_is_an_error_that_spares_the_other_groups(tmp_path, name):
    path = write_video(tmp_path / name, **KINDS[name])
    good, data = list(decoded(path)), path.read_bytes()
    for start, size in packets(path)[13:18]:
        path.write_bytes(data[:start] + bytes(size) + data[start + size :])
        assert 15 <= right_or_refused(path, good) < 40


def test_packets_that_a_broadcast_lost_give_a_warning(tmp_path):
    path = write_video(tmp_path / "a.ts")
    data, places = path.read_bytes(), packets(path)
    path.write_bytes(data[: places[14][0]] + data[places[16][0] :])
    with pytest.warns(UserWarning, match="a.ts has lost data"):
        assert open_store(path).lengths.tolist() == [38]


def test_an_unreadable_file_is_left_out_of_a_folder_and_refused_alone(tmp_path):
    data = write_video(tmp_path / "a.mp4", 3).read_bytes()
    (tmp_path / "b.mp4").write_bytes(data[: len(data) // 2])
    with pytest.warns(UserWarning, match=r"cannot decode .*b\.mp4.*left out"):
        assert open_store(tmp_path).lengths.tolist() == [3]
    with pytest.raises(DataError, match=r"b\.mp4"):
        open_store(tmp_path / "b.mp4")
    with pytest.raises(DataError, match="no decodable stream 1"):
        open_store(tmp_path / "a.mp4", stream=1)


@pytest.mark.parametrize(("code", "is_damage"), [(1, True), (13, False), (24, False)])
def test_only_the_file_itself_is_blamed_as_damaged(code, is_damage):
    """Decoders return -1, which reads as "operation not permitted"; 24 is "too many files"."""
    with pytest.raises(DataError if is_damage else OSError), opening.as_data_errors("a.mp4"):
        av.error.err_check(-code)


needs_side_data = pytest.mark.skipif(not hasattr(av.Packet, "has_sidedata"), reason="older PyAV")


@needs_side_data
@pytest.mark.parametrize("name", IN_ORDER)
def test_frames_that_lie_in_order_are_read_without_their_container(name, tmp_path, monkeypatch):
    monkeypatch.setattr(remembered, "_SMALLEST", 0)
    open_store(path := write_video(tmp_path / name, **KINDS[name]))
    monkeypatch.setattr(av, "open", None)
    store = open_store(path)
    assert [numbers(store.read([n]).video[0]) for n in (39, 4, 5, 6, 0)] == [39, 4, 5, 6, 0]
    start, data = timeline.load(str(path), 0).packets.starts[24], path.read_bytes()
    path.write_bytes(data[: start + 9] + bytes([data[start + 9] ^ 1]) + data[start + 10 :])
    with pytest.raises(DataError, match=f"{name}: frame 24 has changed"):
        store.read([25])
    assert numbers(store.read([36, 3]).video) == [36, 3]


@needs_side_data
def test_colours_that_only_the_container_states_count_without_it_too(tmp_path, monkeypatch):
    noise = np.random.default_rng(0).integers(0, 256, (4, 32, 32, 3), np.uint8)
    tags = {"colorspace": 1, "color_range": 1, "color_primaries": 1, "color_trc": 1}
    plain = write_video(tmp_path / "plain.mp4", noise, options={"g": "2"})
    with av.open(str(plain)) as old, av.open(str(tmp_path / "tagged.mp4"), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0], opaque=True)
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        for packet in (each for each in old.demux() if each.size):
            packet.stream = stream
            new.mux(packet)
    tagged = whole(open_store(path := tmp_path / "tagged.mp4"))
    assert timeline.load(str(path), 0).packets
    assert not np.array_equal(tagged, whole(open_store(plain)))
    if opening.major_version(av) >= 17:  # older ones take all for BT.601 unless told
        assert_equals_pyav(path)
    monkeypatch.setattr(Listing, "tried", lambda *_: None)
    assert np.array_equal(tagged, whole(open_store(path)))


@needs_side_data
def test_one_decoder_serves_av1_files_that_are_alike(tmp_path, work):
    noise = np.random.default_rng(0).integers(0, 256, (12, 64, 80, 3), np.uint8)
    unlike = [{"colorspace": 1}, {"color_range": 2}, {"pixels": "yuv420p10le"}]
    paths = [
        write_video(tmp_path / f"{n}.mp4", np.roll(noise, n, 1)[n:], **AV1, **settings)
        for n, settings in enumerate([{}, {}, {}, {}, *unlike])
    ]
    expected = np.concatenate([whole(open_store(path)) for path in paths])
    store = open_store(tmp_path)
    work.clear()
    starts = np.cumsum(store.lengths[:-1])  # the next frame by its number, but of another file
    for frame in [0, starts[0] + 1, *np.random.default_rng(0).permutation(len(expected))]:
        assert np.array_equal(store.read([frame]).video[0], expected[frame]), frame
    assert work["decoders"] == 1 + len(unlike)


def test_a_joined_av1_file_leaves_no_setting_behind_for_the_others(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (4, 64, 80, 3), np.uint8)
    plain = write_video(tmp_path / "data/0.mp4", noise, **AV1, pixels="yuv420p10le")
    options = AV1["options"] | {"svtav1-params": "chroma-sample-position=left"}
    left = write_video(tmp_path / "left.mp4", noise, AV1["codec"], options, pixels="yuv420p10le")
    join_videos([plain, left], tmp_path / "data/1.mp4")
    (store := open_store(tmp_path / "data")).read([10])
    assert np.array_equal(store.read(range(4)).video, list(decoded(plain)))


@needs_side_data
def test_a_shared_decoder_blames_the_right_file_and_spares_the_others(tmp_path):
    paths = [write_video(tmp_path / f"{n}.mp4", range(n, n + 4), **AV1) for n in (0, 4, 8)]
    store = open_store(tmp_path)
    assert numbers(whole(store)) == list(range(12))
    paths[1].write_bytes(paths[0].read_bytes())
    with pytest.raises(DataError, match=r"4\.mp4: frame 0 has changed"):
        store.read([5])
    assert numbers(store.read([9, 1]).video) == [9, 1]


def test_an_open_video_needs_no_room_for_its_timeline(tmp_path, monkeypatch):
    monkeypatch.setattr(timeline, "_MOST_SHARED", 0)
    monkeypatch.setattr(recent._NOTES, "limit", 0)
    for number in range(8):
        write_video(tmp_path / f"{number}.mp4", [number] * 2, **AV1)
    whole(store := open_store(tmp_path))
    monkeypatch.setattr(timeline, "load", None)
    assert numbers(whole(store)) == np.arange(8).repeat(2).tolist()


def test_a_saved_timeline_is_used_until_the_file_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(remembered, "_SMALLEST", 0)
    open_store(path := write_video(tmp_path / "a.mp4", 5))
    with monkeypatch.context() as patch:
        patch.setattr(timeline, "_scan", None)
        assert numbers(whole(open_store(path))) == [0, 1, 2, 3, 4]
    assert numbers(whole(open_store(write_video(path, [7, 8])))) == [7, 8]


def test_a_folder_has_a_sequence_for_each_file_in_natural_order(tmp_path):
    for number, name in enumerate(["clip2.mp4", "clip10.MKV", "more é/clip 1.mp4"]):
        write_video(tmp_path / name, [number] * (number + 1))
    (tmp_path / "._clip2.mp4").write_bytes(b"left by macOS")
    store = open_store(tmp_path)
    assert store.lengths.tolist() == [1, 2, 3] and numbers(whole(store)) == [0, 1, 1, 2, 2, 2]
    assert store.file_of(2).endswith("clip10.MKV")


def test_a_layout_makes_cameras_of_files(tmp_path):
    videos = {"0/left": [1, 2], "0/right": [3, 4, 5], "1/left": [6], "1/right": [7]}
    for name, frames in videos.items():
        write_video(tmp_path / f"{name}.mp4", frames)
    with pytest.warns(UserWarning, match="right.mp4 has 3 frames, so the sequence ends"):
        store = open_store(tmp_path, layout="{sequence}/{key}")
    assert [numbers(whole(store, key)) for key in ("left", "right")] == [[1, 2, 6], [3, 4, 7]]


@pytest.mark.skipif(sys.platform != "linux", reason="counts descriptors as Linux does")
def test_2000_videos_are_read_with_128_descriptors(tmp_path):
    first = write_video(tmp_path / "0.mp4", 2, "mpeg4", {})
    for number in range(1, 2000):
        os.link(first, tmp_path / f"{number}.mp4")
    script = """
        import resource, sys, psutil
        from containers import open_store
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        store, process = open_store(sys.argv[1]), psutil.Process()
        for part in (range(1, 1000, 2), range(1001, 4000, 2)):
            assert all(store.read([frame]).video[0, 0, 0, 0] > 200 for frame in part)
            print(process.num_fds(), process.memory_info().rss >> 20)
    """
    files, memory, files_later, memory_later = map(int, run_python(script, tmp_path).split())
    assert files_later == files and memory_later < memory + 30


@pytest.mark.skipif(sys.platform != "linux", reason="other allocators keep freed memory longer")
def test_open_videos_do_not_hold_on_to_frames_that_were_given_up(tmp_path):
    frames = [picture(0, 480, 640)] * 40  # 18 MiB when decoded
    first = write_video(tmp_path / "0.mp4", frames, "mpeg4", {"g": "40"})
    for number in range(1, 12):
        os.link(first, tmp_path / f"{number}.mp4")
    script = """
        import sys, psutil
        from containers import open_store
        from containers.formats import recent
        recent._CHUNKS.limit = 16 << 20
        store = open_store(sys.argv[1])
        for last in range(39, 480, 40):
            store.read([last])
            print(psutil.Process().memory_info().rss >> 20)
    """
    memory = list(map(int, run_python(script, tmp_path).split()))
    assert memory[-1] - memory[1] < 10 * 6  # a decoder itself needs a few frames


def test_workers_give_the_same_bytes_after_the_parent_used_video(tmp_path):
    for number in range(3):
        write_video(tmp_path / f"{number}.mp4", range(100 * number, 100 * number + 30))
    whole(store := open_store(tmp_path))
    runs = []
    for workers in (0, 2):
        with SeqDataLoader(store, batch_size=8, window_size=3, num_workers=workers) as loader:
            runs.append(exact(loader))
            batch = next(iter(loader))
            firsts = 100 * batch.window_info.sequence + batch.window_info.frame
            assert numbers(batch.video) == (firsts[:, None] + np.arange(3)).tolist()
    assert runs[0] == runs[1]


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    path = write_video(tmp_path / "a.mp4", 2)
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(ImportError, match=r"needs av: pip install 'framefeed\[video\]'"):
        open_store(path)


@pytest.mark.skipif(not hasattr(os, "sched_getscheduler"), reason="needs Linux")
def test_writing_a_specimen_leaves_the_priority_of_later_tests_alone(tmp_path):
    write_video(tmp_path / "a.mp4", 2, **AV1)
    assert os.sched_getscheduler(0) != os.SCHED_FIFO
