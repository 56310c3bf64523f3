import os

import numpy as np
import pytest

from containers.remembered import remembered
from containers.stamps import Stamp

FOUND = {"odd": np.uint8([1]), "table": np.eye(3)[:, :2], "none": np.zeros((0, 6)), "name": "é\n"}


@pytest.fixture
def ask(tmp_path, monkeypatch):
    """Gives whether the answer had to be found anew."""
    monkeypatch.setenv("FRAMEFEED_CACHE", str(tmp_path / "cache"))
    (tmp_path / "file").write_bytes(bytes(1 << 14))

    def ask(question=1):
        calls = []
        found = remembered(
            "a", question, Stamp([str(tmp_path / "file")]), lambda: calls.append(1) or FOUND
        )
        np.testing.assert_equal(dict(found), FOUND)
        return bool(calls)

    return ask


def test_an_answer_holds_for_its_question_until_the_file_changes(ask, tmp_path):
    assert [ask(), ask(), ask(2), ask()] == [True, False, True, False]
    os.utime(tmp_path / "file", (1, 1))
    assert [ask(), ask()] == [True, False]


def test_a_damaged_answer_is_replaced(ask, tmp_path):
    ask()
    [entry] = (tmp_path / "cache/a").iterdir()
    data = entry.read_bytes()
    for damaged in (b"", data[:4], data[:-1], data[:-9] + b"x" + data[-8:]):
        entry.write_bytes(damaged)
        assert [ask(), ask()] == [True, False]


def test_a_cache_folder_that_cannot_be_written_only_costs_time(ask, tmp_path):
    (tmp_path / "cache").touch()
    assert [ask(), ask()] == [True, True]
