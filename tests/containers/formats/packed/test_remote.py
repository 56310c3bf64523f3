"""Against moto's S3 server on loopback, behind a layer that injects faults."""

import itertools
import logging
import shutil
import signal
import sys
import threading
import traceback
from types import SimpleNamespace

import numpy as np
import pytest

from containers import DataError, Writer, open_store
from containers.codecs import image
from containers.formats.paths import without_credentials
from containers.formats.views.resized import Resized
from containers.tools import conversion
from containers.tools.check import Checker
from dataloader import SeqDataLoader
from tests.support import LENGTHS, CodedStore, command, everything, exact, record


class Server:
    def __init__(self, app):
        self.app, self.faults, self.requests = app, iter(()), []

    def __call__(self, environ, start_response):
        from werkzeug.wrappers import Response

        fault = next(self.faults, None) if environ["REQUEST_METHOD"] == "GET" else None
        self.requests.append((environ["PATH_INFO"], environ.get("HTTP_RANGE")))
        response = Response.from_app(self.app, environ, buffered=True)
        if fault in (403, 500, 503):
            code = {403: "AccessDenied", 500: "InternalError", 503: "ServiceUnavailable"}[fault]
            response = Response(f"<Error><Code>{code}</Code></Error>", fault)
        elif fault == "garbled":
            response.set_data(response.get_data()[::-1])
        elif fault:  # "short" looks complete; "cut" ends before its stated length
            whole = response.get_data()
            response.set_data(whole[: len(whole) // 2])
            response.headers["Content-Length"] = len(whole) // (1 if fault == "cut" else 2)
        for name in [name for name, _ in response.headers if fault and "checksum" in name.lower()]:
            del response.headers[name]
        return response(environ, start_response)

    def shard_reads(self):
        return [span for path, span in self.requests if "/shards/" in path]


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    import s3fs
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = Server(DomainDispatcherApplication(create_backend_app))
    http = make_server("127.0.0.1", 0, server, threaded=True)
    threading.Thread(target=http.serve_forever, daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{http.server_port}",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_MAX_ATTEMPTS": "1",  # so that the retries under test are ours
            "NO_PROXY": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        patch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
        patch.setattr(s3fs.S3FileSystem, "retries", 1)
        patch.setattr("containers.formats.packed.remote._FIRST_WAIT", 0.001)
        server.client = s3fs.S3FileSystem(skip_instance_cache=True)
        server.client.mkdir("bucket")
        server.local = record(tmp_path_factory.mktemp("local"))
        server.client.put(f"{server.local}/", "bucket/data/", recursive=True)
        yield server
    http.shutdown()


@pytest.fixture
def server(running, tmp_path, monkeypatch):
    monkeypatch.setenv("FRAMEFEED_CACHE", str(tmp_path))
    running.faults, running.requests = iter(()), []
    return running


URL = "s3://bucket/data"


def test_workers_load_from_a_url_through_errors_and_short_reads(server):
    def batches(source, workers):
        with SeqDataLoader(source, 4, 3, num_workers=workers) as loader:
            return exact(loader)

    server.faults = iter(["short", None, 503, None, "cut", None, 500, None, None, "short"] * 3)
    assert batches(URL, 2) == batches(CodedStore(), 0)
    assert len(list(server.faults)) < 10


def test_a_window_of_one_key_is_one_ranged_read_and_then_comes_from_the_disk(server):
    for _ in range(2):
        open_store(URL).read(range(6, 14), "obs/rgb")
        [span] = server.shard_reads()
        start, end = map(int, span.removeprefix("bytes=").split("-"))
        assert end - start < (server.local / "shards/000000").stat().st_size / 4


def test_the_cache_is_bounded_and_its_damage_is_harmless(server, tmp_path):
    for _ in range(2):
        assert everything(URL, disk_cache=1000) == everything(CodedStore())
        assert 0 < (tmp_path / "remote-records").stat().st_size <= 1000
        (tmp_path / "remote-records").write_bytes(b"\1" * 1000)


def test_a_cache_that_is_removed_while_in_use_fills_again(server, tmp_path):
    store = open_store(URL)
    (tmp_path / "remote-records").unlink()
    for _ in range(2):
        store.read(range(6, 14), "obs/rgb")
    assert len(server.shard_reads()) == 1


def test_a_cache_as_large_as_the_data_holds_all_of_it(server):
    size = (server.local / "shards/000000").stat().st_size
    everything(URL, disk_cache=size)
    server.requests.clear()
    assert everything(URL, disk_cache=size) == everything(CodedStore())
    assert server.shard_reads() == []


def test_an_outage_backs_off_gives_up_and_is_not_taken_for_damage(server, monkeypatch):
    store, waits = open_store(URL, retries=4), []
    monkeypatch.setattr("containers.formats.packed.remote.sleep", waits.append)
    server.faults = itertools.repeat("short")
    with pytest.raises(OSError, match="shards/000000, after 5 tries") as caught:
        store.read([0], "id")
    assert not isinstance(caught.value, ValueError)
    assert len(waits) == 4 and waits[3] > 2 * waits[0]


def test_lasting_faults_are_named_at_once(server):
    store = open_store(URL)
    server.faults = iter([403])
    with pytest.raises(PermissionError, match="s3://bucket/data/shards/000000"):
        store.read([0], "id")
    with pytest.raises(FileNotFoundError, match="Only packed data opens from a URL"):
        open_store("s3://bucket/other")
    server.client.put(f"{server.local}/", "bucket/cut/", recursive=True)
    server.client.pipe("bucket/cut/shards/000000", b"F")
    with pytest.raises(DataError, match="000000 is truncated"):
        open_store("s3://bucket/cut").read([7], "id")
    with pytest.raises(ValueError, match="a URL can only be read"):
        Writer(URL)


@pytest.fixture
def web(server):
    """Plain HTTP. A fault is a status, "stall", "whole" or "page"."""
    from werkzeug.serving import make_server
    from werkzeug.utils import send_from_directory
    from werkzeug.wrappers import Response

    def app(environ, start_response):
        web.queries.add(environ["QUERY_STRING"])
        if isinstance(fault := next(web.faults, None), int):
            return Response("", fault)(environ, start_response)
        if fault == "page":
            return Response("Back soon")(environ, start_response)
        if fault == "stall":
            is_over.wait()
        elif fault == "whole":
            environ.pop("HTTP_RANGE", None)
        return send_from_directory(server.local, environ["PATH_INFO"][1:], environ)(
            environ, start_response
        )

    http, is_over = make_server("127.0.0.1", 0, app, threaded=True), threading.Event()
    threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
    web = SimpleNamespace(
        url=f"http://127.0.0.1:{http.server_port}", faults=iter(()), queries=set()
    )
    yield web
    is_over.set()
    http.shutdown()


def test_plain_http_is_tried_again_too(web, monkeypatch):
    monkeypatch.setattr("containers.formats.packed.remote._STALL_SECONDS", 0.5)
    web.faults = iter([503] * 5)
    store = open_store(web.url, disk_cache=0)
    web.faults = iter(["stall"] + [503] * 9)
    assert everything(store) == everything(CodedStore())
    web.faults = itertools.repeat(403)
    with pytest.raises(PermissionError):
        open_store(web.url)


def test_a_token_goes_with_each_file_and_into_no_error(web):
    url = f"{web.url}/?token=secret"
    assert everything(url) == everything(CodedStore()) and web.queries == {"token=secret"}
    for status in (403, 404, 503):
        web.faults = itertools.repeat(status)
        with pytest.raises(OSError) as caught:
            open_store(url, retries=0)
        assert "secret" not in "".join(traceback.format_exception(caught.value))


def test_mistakes_over_http_are_named(web):
    with pytest.raises(TypeError, match=r"storage_options.*'header'"):
        open_store(web.url, storage_options={"header": {}})
    web.faults = itertools.repeat("whole")
    with pytest.raises(OSError, match="ignores ranges"):
        open_store(web.url).read([7], "id")


@pytest.mark.parametrize("fault", ["whole", "page"])
def test_a_servers_fault_is_never_skipped_as_damage(web, fault):
    store = open_store(web.url, disk_cache=0, retries=1)
    store.read([0], "obs/rgb")
    web.faults = itertools.repeat(fault)
    with pytest.raises(OSError, match="ignores ranges|after 2 tries") as caught:
        next(iter(SeqDataLoader(store, 2, keys="obs/rgb", num_workers=0, on_error="skip")))
    assert not isinstance(caught.value, ValueError)


def test_after_ctrl_c_the_threads_stop_trying(web):
    def interrupting():
        for _ in range(6):  # Python sleeps through a signal that comes just before it takes a lock
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            if connection.is_given_up.wait(5):
                break
        while True:
            yield tries.append(1) or 503

    store, tries = open_store(web.url, disk_cache=0, retries=20), []
    store.read([0], "id")
    connection, web.faults = store._files._connection, interrupting()
    with pytest.raises(KeyboardInterrupt):
        store.read([7], "id")
    connection.threads.shutdown()
    web.faults = iter(())
    assert len(tries) < 5 and store.read([7], "id") == CodedStore().read([7], ["id"])


@pytest.mark.parametrize(
    "url", ["HTTPS://secret@h/x", "cached::https://secret@h/x", "ftp://u:p@secret@h/x?secret"]
)
def test_credentials_are_taken_out_of_a_url(url):
    assert without_credentials(url).partition("://")[2] == "h/x"


@pytest.mark.parametrize("url", ["https://u:secret?x@h/x", "https://h?u=a@b&token=secret"])
def test_neither_side_of_a_doubtful_at_sign_is_shown(url):
    assert without_credentials(url) == "https://"


def test_a_garbled_answer_is_fetched_again(server):
    store, server.faults = open_store(URL), iter(["garbled"])
    assert store.read([7], "obs/rgb") == CodedStore().read([7], ["obs/rgb"])
    assert len(server.shard_reads()) == 2


def test_data_that_was_replaced_is_not_taken_for_damage(server, tmp_path):
    server.client.put(f"{server.local}/", "bucket/swap/", recursive=True)
    stores = [open_store("s3://bucket/swap"), open_store(record(tmp_path / "own"))]
    shutil.rmtree(tmp_path / "own")
    server.client.put(f"{record(tmp_path / 'own', first=7)}/", "bucket/swap/", recursive=True)
    for store in stores:
        with pytest.raises(OSError, match="was replaced"):
            store.read([0], "id")


def test_check_reads_in_runs_and_stops_at_an_outage(server):
    assert command("check", URL, "--num-workers", 0).exit_code == 0
    assert len(server.shard_reads()) < sum(LENGTHS)
    checker = Checker(open_store(URL, retries=0, disk_cache=0))
    for fault, error in (("short", ConnectionError), (403, PermissionError)):
        server.faults = itertools.repeat(fault)
        for frames in (range(1), range(5)):
            with pytest.raises(error):
                checker.check(frames)


def test_resizing_and_converting_fetch_neighbouring_pictures_together(server, tmp_path):
    writer = Writer(tmp_path / "jpeg", "packed", codecs={"rgb": "jpeg"})
    with writer, writer.sequence() as sequence:
        for frame in range(20):
            sequence.append({"rgb": np.full((16, 16, 3), 10 * frame, np.uint8)})
    server.client.put(f"{tmp_path}/jpeg/", "bucket/jpeg/", recursive=True)
    store = open_store("s3://bucket/jpeg", disk_cache=0)
    for read in (
        lambda: Resized(store, 8).read(range(20)).rgb,
        lambda: Resized(store, 8, approximate=True).read(range(20)).rgb,
        lambda: np.stack([*map(image.decode, conversion.read(store, range(20), ["rgb"])["rgb"])]),
    ):
        server.requests.clear()
        assert read()[:, 0, 0, 0].tolist() == list(range(0, 200, 10))
        assert len(server.shard_reads()) == 1


def test_the_commands_take_urls(server, tmp_path):
    assert f"{sum(LENGTHS)} frames checked: no problems" in command("check", URL).stdout
    assert command("unpack", URL, tmp_path / "frames").exit_code == 0
    assert everything(tmp_path / "frames") == everything(CodedStore())


def test_other_file_systems_work_and_a_missing_extra_is_named(tmp_path, monkeypatch):
    archive = shutil.make_archive(tmp_path / "all", "zip", record(tmp_path / "data"))
    for url in (f"zip://::file://{archive}", f"file://{tmp_path}/data/"):
        assert everything(url, disk_cache=0) == everything(CodedStore())
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(ImportError, match=r"framefeed\[remote\]"):
        open_store(url)
