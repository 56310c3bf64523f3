import threading
from functools import partial

import numpy as np
import pytest

from containers import Container, DataError, Field, Store, open_store
from dataloader import SeqDataLoader
from tests.support import CodedStore, exact


class Counting(Store):
    lengths = (3, 4)

    def __init__(self, give):
        self.schema, self.give = {"n": Field([2], np.int32)}, give

    def read(self, frames, keys=None, out=None):
        return self.give(np.stack([frames, -frames], axis=1).astype(np.int32), out)


def in_place(values, out):
    out["n"][...] = values
    return out


def first_batch(store, workers=0):
    with SeqDataLoader(store, 7, shuffle=False, num_workers=workers) as loader:
        return next(iter(loader))


@pytest.mark.parametrize(
    "give",
    [in_place, lambda values, _: {"n": values}, lambda values, out: out.merge({"n": values})],
)
def test_a_store_may_fill_out_or_ignore_it(give):
    assert first_batch(Counting(give)).n[:, 0].tolist() == [[n, -n] for n in range(7)]


@pytest.mark.parametrize("how", ["subclass", "patch"])
def test_a_read_in_place_of_a_built_in_stores_is_used(data, workers, how):
    store, plain = open_store(data), first_batch(data)
    built_in = type(store)

    def read(self, frames, keys=None, out=None):
        found = built_in.read(self, frames, keys)
        return found.merge({"action": -found.action}) if "action" in found else found

    if how == "patch":
        store.read = partial(read, open_store(data))
    else:
        store = type("Negated", (built_in,), {"read": read})(data)
    assert plain.action.any()
    assert exact([first_batch(store, workers)]) == exact([plain.merge({"action": -plain.action})])


def test_a_users_store_gives_the_batches_of_the_same_data_on_disk(data, workers):
    assert exact([first_batch(CodedStore(), workers)]) == exact([first_batch(data)])


@pytest.mark.parametrize(
    ("give", "kind", "message"),
    [
        (lambda values, _: {"n": values[:, :1]}, DataError, r"'n' as int32\[1, 1\]"),
        (lambda values, _: {"n": values / 2}, DataError, "'n' as float64"),
        (lambda values, _: Container(), DataError, "gave no 'n'"),
        (lambda values, _: None, TypeError, "must return a Container"),
    ],
)
def test_a_store_is_held_to_its_schema(give, kind, message):
    with pytest.raises(kind, match=message):
        first_batch(Counting(give))


def test_what_is_no_store_or_cannot_be_sent_is_explained():
    with pytest.raises(TypeError, match="source must be a path or a Store.*lengths"):
        SeqDataLoader([1, 2], 1)
    store = CodedStore()
    store.handle = threading.Lock()
    with pytest.raises(TypeError, match="cannot be sent to workers.*__getstate__"):
        first_batch(store, workers=1)


def test_a_store_may_return_the_offered_arrays_under_other_keys():
    class Swapped:
        lengths, schema = [7], dict.fromkeys("ab", Field((), int))

        def read(self, frames, keys=None, out=None):
            out["a"][...], out["b"][...] = 1, 2
            return {"a": out["b"], "b": out["a"]}

    assert first_batch(Swapped()).select("a", "b")[0, 0] == {"a": 2, "b": 1}


@pytest.mark.parametrize("fills_out", [False, True])
def test_a_store_that_sorts_its_frames_gives_the_right_windows(fills_out):
    def give(values, out):
        rising = np.unique(values, axis=0)
        return in_place(rising, out) if fills_out else {"n": rising}

    with SeqDataLoader(Counting(give), 5, 2, cache_size=0, num_workers=0) as loader:
        [batch] = loader
    firsts = batch.window_info.frame + 3 * batch.window_info.sequence
    assert batch.n[..., 0].tolist() == [[n, n + 1] for n in firsts] and (np.diff(firsts) < 0).any()


def test_a_key_outside_the_schema_may_be_ragged():
    store = Counting(lambda values, _: {"n": values, "boxes": [[1], [1, 2]]})
    assert first_batch(store).n[:, 0, 0].tolist() == list(range(7))


def test_a_bad_schema_is_explained():
    class Typo(Counting):
        schema = property(lambda self: self.shapse, lambda *_: None)

    (store := Counting(in_place)).schema = {"n": ((2,), np.int32)}
    with pytest.raises(TypeError, match=r"such as containers\.Field"):
        first_batch(store)
    with pytest.raises(AttributeError, match="shapse"):
        first_batch(Typo(in_place))
