import json
import pickle
import shutil
import tracemalloc
import weakref
from contextlib import suppress

import numpy as np
import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st

from containers import DataError, Writer, open_store
from containers.formats.packed import kept, layout
from containers.formats.packed.files import LocalFiles
from dataloader import SeqDataLoader
from tests.support import (
    ROOT,
    CodedStore,
    command,
    every_type_stacked,
    everything,
    exact,
    record,
)

LENGTHS = (5, 1, 300, 3)


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    return record(tmp_path_factory.mktemp("packed"), LENGTHS)


@pytest.fixture
def copy(packed, tmp_path):
    return shutil.copytree(packed, tmp_path / "copy")


def rewrite(root, change):
    """Change the manifest, and give it a valid checksum as the specification says."""
    members = json.loads((root / "framefeed.json").read_text())
    del members["checksum"]
    change(members)
    head = (json.dumps(members)[:-1] + ", ").encode()
    check = xxhash.xxh3_64_hexdigest(head)
    (root / "framefeed.json").write_bytes(head + f'"checksum": "{check}"}}'.encode())


@pytest.mark.parametrize("name", ["packed-v1", "containers-v1"])
def test_data_of_version_1_opens_whole_and_takes_more(name, tmp_path):
    from containers import Writer

    root = shutil.copytree(ROOT / "tests/specimens" / name, tmp_path / name)
    expected = np.load(ROOT / "tests/specimens/expected-v1.npz")
    store = open_store(root)
    assert (store.lengths.tolist(), store.fps, store.splits) == ([2, 1], 10, {"valid": [1]})
    read = store.read([0, 1, 2])
    assert read.flatten().keys() == expected.keys() >= every_type_stacked(1).keys()
    for key, values in read.flatten().items():
        assert (values.dtype, values.tobytes()) == (expected[key].dtype, expected[key].tobytes())
    with Writer(root) as writer, writer.sequence() as sequence:
        sequence.append(read[0])
    assert open_store(root).read([3]).rgb.tobytes() == read.rgb[0].tobytes()


@pytest.mark.parametrize("kept_bytes", [0, 1 << 20])
@given(frames=st.lists(st.integers(0, sum(LENGTHS) - 1), min_size=1))
@settings(max_examples=25)
def test_frames_may_repeat_and_come_in_any_order(packed, kept_bytes, frames):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kept, "_ASSURED_BYTES", kept_bytes)
        patch.setattr(kept, "_share_of_memory", lambda: 0)
        assert exact([open_store(packed).read(frames)]) == exact([CodedStore(LENGTHS).read(frames)])


def test_room_for_columns_goes_to_those_that_are_read_and_is_shared(tmp_path, monkeypatch):
    with Writer(tmp_path, format="packed") as writer, writer.sequence() as sequence:
        sequence.append({"unused": np.zeros(8, np.uint8), "action": np.ones(9, np.uint8)})
    monkeypatch.setattr(kept, "_OF_ALL_STORES", weakref.WeakValueDictionary())
    monkeypatch.setattr(kept, "_ASSURED_BYTES", 0)
    monkeypatch.setattr(kept, "_share_of_memory", lambda: 10)
    stores, reads, read = [open_store(tmp_path) for _ in range(3)], [], LocalFiles.read
    monkeypatch.setattr(LocalFiles, "read", lambda *a: reads.append(1) or read(*a))

    def reads_for_three(store):
        reads.clear()
        assert all(store.read([0], "action").action.all() for _ in range(3))
        return len(reads)

    assert [reads_for_three(stores[0]), reads_for_three(stores[1])] == [1, 3]
    del stores[0]
    assert reads_for_three(stores[-1]) == 1


def test_the_loader_gives_the_batches_of_the_source(packed, workers):
    def batches(source):
        with SeqDataLoader(source, 16, 4, num_workers=workers, cache_size=20_000) as loader:
            return exact(loader)

    assert batches(packed) == batches(CodedStore(LENGTHS))


def test_a_window_is_one_read_of_each_key_and_opening_reads_only_the_lengths(packed, monkeypatch):
    reads, read = [], LocalFiles.read
    monkeypatch.setattr(LocalFiles, "read", lambda *args: reads.append(args[1:]) or read(*args))
    store = open_store(packed)
    assert reads == [("lengths", 0, 16)]
    for key in store.schema:
        reads.clear()
        store.read(range(258, 266), key)  # across the end of a column's record
        assert len(reads) == 1 and reads[0][2] < 4000


def test_a_pickle_holds_neither_the_index_nor_columns(packed):
    store = open_store(packed)
    size = len(pickle.dumps(store))
    assert everything(pickle.loads(pickle.dumps(store))) == everything(store)
    assert len(pickle.dumps(store)) == size < 4000


def test_lengths_and_dtypes_apply(packed):
    store = open_store(packed, lengths=[2, 1], dtypes={"id": "int16"})
    assert store.read([1, 2]).id.tolist() == [2, 1001] and store.schema["id"].dtype == np.int16
    with pytest.raises(DataError, match="1001 does not fit int8"):
        open_store(packed, dtypes={"id": "int8"}).read([5])
    with pytest.raises(TypeError, match="no option 'wrapped' for the format 'packed'"):
        open_store(packed, wrapped=True)


def test_a_newer_version_is_refused(copy, tmp_path):
    for root in (copy, record(tmp_path / "frames", [1], "containers")):
        path = root / "framefeed.json"
        path.write_text(path.read_text().replace('"version": 1', '"version": 2'))
        with pytest.raises(DataError, match="version 2.*upgrade framefeed"):
            open_store(root)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(sequences=2**40), "over the limit"),
        (lambda m: m.update(sequences=2**27), "lengths is truncated"),
        (lambda m: m.update(records=2**50), "miscounts"),
        (lambda m: m.update(shards=[2**70]), "over the limit"),
        (lambda m: m["keys"]["obs/rgb"].update(shape=[2**20, 2**20, 3]), "over the limit"),
        (lambda m: m["keys"]["task"].update(shape=[2**40]), "over the limit"),
        (lambda m: m["keys"]["id"].update(dtype="object"), "only numbers"),
        (lambda m: m["keys"]["id"].update(span=2**40), "must divide 256"),
        (lambda m: m["keys"]["id"].update(codec="pickle"), "cannot hold"),
        (lambda m: m.pop("seed"), "lacks 'seed'"),
    ],
)
def test_absurd_claims_are_refused_without_allocating(copy, change, message):
    rewrite(copy, change)
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match=message):
            open_store(copy)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return record(tmp_path_factory.mktemp("small"), [2, 2], codecs={"obs/depth": "raw"})


@given(
    name=st.sampled_from(["framefeed.json", "lengths", "index", "shards/000000"]),
    harm=st.sampled_from(["flip", "cut", "zero", "insert", "copy"]),
    seed=st.integers(0, 1000),
)
@settings(max_examples=400)
def test_damage_gives_an_error_or_the_right_data(small, name, harm, seed):
    sound, rng = (small / name).read_bytes(), np.random.default_rng(seed)
    data, step = bytearray(sound), layout.ENTRY.itemsize
    at, other = rng.integers(len(data), size=2)
    if harm == "flip":
        data[at] ^= 1 << rng.integers(8)
    elif harm == "copy":  # a whole entry, valid in its own place
        at, other = at - at % step, other - other % step
        data[at : at + step] = sound[other : other + step]
    else:
        end = {"cut": len(data), "zero": at + 64, "insert": at}[harm]
        data[at:end] = b"" if harm == "cut" else bytes(64)
    truth = CodedStore([2, 2])
    try:
        (small / name).write_bytes(data)
        with suppress(DataError):
            store = open_store(small)
            assert store.lengths.tolist() == [2, 2] and store.schema == truth.schema
            for frame, key in ((frame, key) for frame in range(4) for key in truth.schema):
                with suppress(DataError):
                    assert exact([store.read([frame], key)]) == exact([truth.read([frame], [key])])
    finally:
        (small / name).write_bytes(sound)


def test_files_of_another_data_set_are_not_believed(copy, tmp_path):
    other = record(tmp_path / "other", LENGTHS, first=1)
    for name in ("index", "shards/000000"):
        shutil.copy(other / name, copy / name)
    with pytest.raises(DataError, match="bad checksum"):
        open_store(copy).read([0], "id")


def test_damage_is_named_listed_by_check_and_can_be_skipped(copy):
    with open(copy / "shards/000000", "r+b") as file:
        file.write(b"\0")
    with pytest.raises(DataError, match="'obs/rgb' of sequence 0, frame 0 in .*shards/000000"):
        open_store(copy).read([0])
    result = command("check", copy, "--json", "--num-workers", 0)
    [problem] = json.loads(result.stdout)["problems"]
    assert (result.exit_code, problem["kind"], problem["frame"]) == (1, "checksum", 0)
    loader = SeqDataLoader(copy, 400, on_error="skip", num_workers=0)
    with loader, pytest.warns(RuntimeWarning, match="substituting"):
        assert next(iter(loader)).window_info.is_substitute.sum() == 1
    (copy / "shards/000000").unlink()
    with pytest.raises(DataError, match="000000 is missing"):
        open_store(copy).read([1])


def test_a_full_shard_is_followed_by_another(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "SHARD_BYTES", 2000)
    monkeypatch.setattr("containers.formats.packed.shard._BUFFER_BYTES", 500)
    record(tmp_path, LENGTHS)
    assert len(list((tmp_path / "shards").iterdir())) == 2
    assert everything(tmp_path) == everything(CodedStore(LENGTHS))
