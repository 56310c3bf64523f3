"""Light steps share a job. Nothing but the speed may tell."""

import itertools

import numpy as np
import pytest

from containers.formats.memory import MemoryStore
from dataloader import Dataset, SeqDataLoader
from dataloader.runtime import assembly
from tests.support import CodedStore, edit, exact, write_frames

STORE = MemoryStore(
    {"n": np.arange(403), "text": np.array(["x" * (n % 50) for n in range(403)])}, [3, 400]
)


@pytest.fixture
def unbundled(monkeypatch):
    def run(read):
        with monkeypatch.context() as patch:
            patch.setattr(assembly, "_MOST_STEPS", 1)
            return read()

    return run


def largest_bundle(loader):
    return max(len(job.steps) for stream in loader._streams for job in stream.jobs)


@pytest.mark.parametrize("world_size", [1, 3])
def test_batches_and_states_are_those_of_single_steps(unbundled, workers, world_size):
    def read():
        options = {"rank": world_size - 1, "world_size": world_size, "num_workers": workers}
        with SeqDataLoader(STORE, 3, 2, pad="zero", **options) as loader:
            seen = [(exact([b]), loader.state_dict()) for _ in range(3) for b in loader]
            return seen, largest_bundle(loader) if workers else None

    (found, size), (expected, one) = read(), unbundled(read)
    assert found == expected and (not workers or size > one == 1)


def test_a_loaded_state_and_a_break_take_effect_within_a_bundle(workers):
    with SeqDataLoader(STORE, 2, num_workers=workers) as loader:
        batches = iter(loader)
        list(itertools.islice(batches, 100))
        state, expected = loader.state_dict(), exact(itertools.islice(batches, 5))
        loader.load_state_dict(state)
        assert exact(itertools.islice(batches, 5)) == expected
        del batches
        assert len(list(loader)) == len(loader)


def test_kept_batches_stay_whole_and_apart(workers):
    data = Dataset.from_container({"n": np.arange(600).repeat(2048).reshape(600, -1)})
    with data.batch(2).prefetch(workers) as loader:
        batches = [batch.n.__iadd__(1) for batch in loader]
        list(loader)
    assert (np.concatenate(batches) == np.arange(1, 601)[:, None]).all()


@pytest.fixture
def faulty(tmp_path):
    folder = write_frames(tmp_path / "frames", [{"n": [n, n]} for n in range(300)])
    edit(folder / "000000_000200.json", lambda frame: frame.update(n=[1]))
    return folder


@pytest.mark.filterwarnings("ignore:substituting")
def test_a_substitute_is_flagged_in_its_own_batch(unbundled, faulty):
    def read():
        with SeqDataLoader(faulty, 3, shuffle=False, on_error="skip", num_workers=0) as loader:
            return list(loader)

    flags = np.concatenate([batch.window_info.is_substitute for batch in read()])
    assert np.flatnonzero(flags).tolist() == [200] and exact(read()) == exact(unbundled(read))


def test_an_error_costs_only_its_own_batch(workers):
    """In the second epoch all else comes from the cache, so the fault lies in a bundle."""
    store = CodedStore([300], before=lambda _, frame: frame - 200 or int("x"))
    with SeqDataLoader(store, 2, keys="id", shuffle=False, num_workers=workers) as loader:
        for _ in range(2):
            batches = iter(loader)
            before = list(itertools.islice(batches, 100))
            with pytest.raises(ValueError, match="frame 200"):
                next(batches)
            firsts = [batch.id[0, 0] - 1 for batch in (*before, *batches)]
            assert firsts == [*range(0, 200, 2), *range(202, 300, 2)]
