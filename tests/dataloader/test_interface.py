"""The package's names, which are imported on first use."""

import ast
import inspect

import pytest

import dataloader
from tests.support import run_python


def test_every_public_name_is_listed_and_found_in_a_new_interpreter():
    code = """
        import dataloader

        listed = [name for name in dir(dataloader) if name in dataloader.__all__]
        print(*(getattr(dataloader, name).__name__ for name in listed))
    """
    assert [name.split(".")[-1] for name in run_python(code).split()] == sorted(dataloader.__all__)


def test_type_checkers_see_every_public_name():
    statements = ast.parse(inspect.getsource(dataloader)).body
    [branch] = (each for each in statements if isinstance(each, ast.If))
    imported = [alias.name for statement in branch.body for alias in statement.names]
    assert sorted(imported) == sorted(dataloader.__all__)


def test_another_name_is_missing_in_the_usual_way():
    with pytest.raises(ImportError, match="cannot import name 'DataLoader' from 'dataloader'"):
        from dataloader import DataLoader  # noqa: F401


def test_workers_do_not_import_the_callers_side(data):
    code = """
        import sys
        from dataloader import SeqDataLoader

        look = lambda *_: {"has": "dataloader.runtime.loader" in sys.modules}
        for workers in (0, 1):
            [batch] = SeqDataLoader(sys.argv[1], 30, transform=look, num_workers=workers)
            print(batch.has.any())
    """
    assert run_python(code, data).split() == ["True", "False"]
