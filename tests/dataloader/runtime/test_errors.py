"""Errors in users' code and damaged samples."""

import errno
import io
import os
import threading
import traceback

import pytest
from PIL import Image

from containers import DataError, open_store
from dataloader import Dataset, SeqDataLoader, WorkerError
from tests.support import CodedStore, anchors, exact, noisy, write_dataset


def failing_at(where, make_error):
    def before(sequence, frame):
        if (sequence, frame) == where:
            raise make_error()

    return CodedStore(before=before)


def picky_error():
    class Picky(Exception):
        def __init__(self, code, *, why):
            super().__init__(f"{code} {why}")
            self.lock = threading.Lock()

    return Picky(7, why="because")


@pytest.mark.parametrize(
    "make_error",
    [
        lambda: ZeroDivisionError("because"),
        lambda: KeyError("because"),
        lambda: OSError(errno.EIO, "because", "a file"),
        lambda: UnicodeDecodeError("ascii", b"x", 0, 1, "because"),
        picky_error,
    ],
)
@pytest.mark.parametrize("cache_size", [0, None])
def test_an_error_keeps_its_type_and_names_the_sample(make_error, cache_size, workers):
    store = failing_at((2, 5), make_error)
    with (
        SeqDataLoader(store, 4, 3, num_workers=workers, cache_size=cache_size) as loader,
        pytest.raises(Exception, match="because") as caught,
    ):
        list(loader)
    assert caught.typename == type(make_error()).__name__
    assert caught.match("stage read; sequence 2, frame 5, file record-11.bin")
    assert "raise make_error()" in "".join(traceback.format_exception(caught.value))


def test_a_transforms_error_comes_with_its_own_batch_and_the_loader_goes_on(data, workers):
    def divide(window, rng):
        return {"x": 1 / (int(window.id[0]) - 2004)}

    with SeqDataLoader(data, 4, 2, shuffle=False, transform=divide, num_workers=workers) as loader:
        batches = iter(loader)
        next(batches), next(batches)
        where = (
            r"stage transform\(divide\); sequence 2, frames 3-4, first file .*000002_000003.json"
        )
        with pytest.raises(ZeroDivisionError, match=where):
            next(batches)
        assert loader.state_dict()["position"] == 8
        assert len(list(batches)) == len(loader) - 3


def test_stop_iteration_in_a_function_does_not_end_the_epoch(workers):
    graph = Dataset.from_indexable(range(4)).map(lambda n: next(iter(range(n, 2))))
    with pytest.raises(RuntimeError, match="StopIteration.*item 2"):
        list(graph.prefetch(workers))


def test_a_function_that_workers_cannot_load_is_explained():
    class Unloadable:
        def __call__(self, item):
            return item

        def __reduce__(self):
            return __import__, ("a_module_that_workers_lack",)

    with pytest.raises(WorkerError, match="could not load.*a_module_that_workers_lack"):
        list(Dataset.from_indexable(range(4)).map(Unloadable()).prefetch(2))


def test_an_item_that_cannot_leave_its_worker_is_explained():
    with pytest.raises(TypeError, match="must be picklable"):
        list(Dataset.from_indexable(range(2)).map(lambda _: threading.Lock()).prefetch(1))


@pytest.fixture
def damaged(tmp_path):
    root = write_dataset(tmp_path, [30, 30])
    (root / "rgb/000000_000000.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    (root / "containers/000001_000029.json").write_text("{")
    os.unlink(root / "depth/000001_000010.png")
    return root


@pytest.mark.parametrize("transform", [None, noisy])
@pytest.mark.parametrize("shuffle", [False, True])
def test_damaged_samples_get_the_same_flagged_substitutes_on_every_run(damaged, transform, shuffle):
    options = {"batch_size": 8, "window_size": 2, "transform": transform, "shuffle": shuffle}
    with pytest.raises(DataError):
        list(SeqDataLoader(damaged, **options))
    runs = []
    for workers, cache_size in [(0, 0), (0, None), (2, 4000), (3, None)]:
        loader = SeqDataLoader(
            damaged, num_workers=workers, cache_size=cache_size, on_error="skip", **options
        )
        with loader, pytest.warns(RuntimeWarning, match="damaged sample") as warned:
            runs.append([*loader, *loader])
        assert len(warned) == 1 and loader.stats()["windows_skipped"] == 8
        for name in ("000000_000000.png", "000001_000029.json", "000001_000010.png"):
            assert sum(name in reason for reason in loader.stats()["skipped"]) == 1
    assert all(exact(run) == exact(runs[0]) for run in runs)

    sound = SeqDataLoader(CodedStore([30, 30]), num_workers=0, **options)
    replaced, substitutes = [], []
    for batch, wanted in zip(runs[0], [*sound, *sound], strict=True):
        flags = batch.window_info.pop("is_substitute")
        assert batch[~flags] == wanted[~flags]
        replaced += anchors([wanted[flags]])
        substitutes += anchors([batch[flags]])
        assert (
            batch.id[flags, 0] - 1
            == (batch.window_info.sequence * 1000 + batch.window_info.frame)[flags]
        ).all()
    assert sorted(replaced) == sorted([(0, 0), (1, 9), (1, 10), (1, 28)] * 2)
    assert len(set(substitutes) - set(replaced)) > 4


@pytest.mark.parametrize(
    "error", [OSError(errno.EIO, "flaky"), TimeoutError(), MemoryError(), NameError()]
)
def test_what_is_not_damage_is_never_skipped(error):
    with pytest.raises(type(error)):
        list(SeqDataLoader(failing_at((2, 5), lambda: error), 4, on_error="skip", num_workers=0))


def test_a_transforms_error_is_never_skipped():
    with pytest.raises(ValueError, match="invalid literal"):
        list(SeqDataLoader(CodedStore(), 4, transform=lambda *_: int("x"), on_error="skip"))


@pytest.mark.filterwarnings("ignore:substituting")
@pytest.mark.parametrize(
    ("every", "message"), [(5, "max_skipped_share=0.1"), (1, "substitutes were damaged too")]
)
def test_past_the_stated_share_it_gives_up(every, message):
    store = CodedStore([200], before=lambda _, frame: frame % every or int("damaged"))
    with pytest.raises(ValueError, match=f"giving up.*{message}"):
        list(SeqDataLoader(store, 10, on_error="skip", num_workers=0))
    if every > 1:
        assert len(list(SeqDataLoader(store, 10, on_error="skip", max_skipped_share=0.2))) == 20


@pytest.mark.filterwarnings("ignore:substituting")
def test_a_resumed_or_repeated_epoch_is_judged_like_a_whole_one():
    def make():
        store = CodedStore([3000], before=lambda _, frame: frame < 2720 or int("damaged"))
        return SeqDataLoader(store, 100, keys="id", shuffle=False, on_error="skip", num_workers=0)

    loader = make()
    for position in (2700, 0, 2700):
        loader.load_state_dict(loader.state_dict() | {"epoch": 0, "position": position})
        assert sum(batch.window_info.is_substitute.sum() for batch in loader) == 280


@pytest.mark.filterwarnings("ignore:substituting")
def test_pillows_errors_in_a_users_decoder_count_as_damage(own_data):
    (own_data / "rgb/000002_000003.png").write_bytes(b"")
    store = open_store(own_data, decoders={"*rgb": lambda data: Image.open(io.BytesIO(data))})
    [batch] = SeqDataLoader(store, 30, on_error="skip", num_workers=0)
    assert batch.window_info.is_substitute.sum() == 1


def test_a_failing_file_of_does_not_hide_the_error():
    store = failing_at((2, 5), ZeroDivisionError)
    store.file_of = {}.__getitem__
    with pytest.raises(ZeroDivisionError, match="sequence 2, frame 5"):
        list(SeqDataLoader(store, 30, num_workers=0))
