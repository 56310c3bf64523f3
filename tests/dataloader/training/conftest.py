import pytest
from tensorboard.summary.writer import event_file_writer


@pytest.fixture(autouse=True)
def event_files_in_order(monkeypatch):
    """Files of one second are read by their counter as text, which puts 10 before 9."""
    monkeypatch.setattr(event_file_writer, "_global_uid", event_file_writer.AtomicCounter(100))
