"""Checkpoints on a local disk, and on an S3 mock and an FTP server on loopback, with injected errors."""

import contextlib
import os
import stat
import subprocess
import sys
import threading
import time
import uuid
from types import SimpleNamespace

import fsspec
import pytest

import raypga
from raypga import CheckpointError


def compute_sphere(x):
    return float(x @ x)


def run_search(checkpoint, max_evaluations=200, f=compute_sphere, **keywords):
    keywords |= {"checkpoint": checkpoint, "max_evaluations": max_evaluations}
    return raypga.minimize(f, raypga.Real(-5, 5, size=3), seed=1, backend="inline", **keywords)


def count_resume_calls(checkpoint, max_evaluations=200):
    calls = []
    result = run_search(checkpoint, max_evaluations, lambda x: calls.append(1) or compute_sphere(x))
    assert result.nfev == max_evaluations
    return len(calls)


class Faults:
    """For each operation, whether each of the next requests fails."""

    def __init__(self):
        self.schedules, self.rename_replaces = {"read": [], "write": []}, True

    def should_fail(self, operation):
        schedule = self.schedules.get(operation)
        return bool(schedule and schedule.pop(0))


@pytest.fixture(scope="module")
def s3_server():
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    application, server = DomainDispatcherApplication(create_backend_app), SimpleNamespace(faults=Faults())

    def handle_request(environ, start_response):
        if server.faults.should_fail({"GET": "read", "HEAD": "read", "PUT": "write"}.get(environ["REQUEST_METHOD"])):
            start_response("400 Bad Request", [("Content-Type", "application/xml")])
            return [b"<Error><Code>InvalidRequest</Code><Message>injected</Message></Error>"]
        return application(environ, start_response)

    http_server = make_server("127.0.0.1", 0, handle_request, threaded=True)
    threading.Thread(target=http_server.serve_forever, daemon=True).start()
    options = {"endpoint_url": f"http://127.0.0.1:{http_server.port}", "key": "dummy", "secret": "dummy"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setitem(fsspec.config.conf, "s3", options)
        fsspec.filesystem("s3").mkdir("bucket")
        server.url = "s3://bucket"
        yield server
    http_server.shutdown()


@pytest.fixture(scope="module")
def ftp_server(tmp_path_factory):
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.handlers import FTPHandler
    from pyftpdlib.servers import FTPServer

    server = SimpleNamespace(faults=Faults(), directory=tmp_path_factory.mktemp("ftp"))

    class Handler(FTPHandler):
        authorizer = DummyAuthorizer()

        def process_command(self, command, *args, **keywords):
            if server.faults.should_fail({"RETR": "read", "MLSD": "read", "STOR": "write"}.get(command)):
                self.respond("451 injected")
            elif command == "RNTO" and not server.faults.rename_replaces and os.path.exists(args[0]):
                self.respond("550 File exists.")
            else:
                super().process_command(command, *args, **keywords)

    Handler.authorizer.add_user("dummy", "password", str(server.directory), perm="elradfmw")
    listener, should_stop = FTPServer(("127.0.0.1", 0), Handler), threading.Event()

    def serve_requests():
        while not should_stop.is_set():
            listener.serve_forever(timeout=0.05, blocking=False, handle_exit=False)
        listener.close_all()

    thread = threading.Thread(target=serve_requests, daemon=True)
    thread.start()
    server.url = f"ftp://dummy:password@127.0.0.1:{listener.address[1]}"
    yield server
    should_stop.set()
    thread.join()


@pytest.fixture(params=["s3", "ftp"])
def remote(request):
    server = request.getfixturevalue(f"{request.param}_server")
    server.faults, name = Faults(), f"run[{uuid.uuid4().hex}].ckpt"
    return SimpleNamespace(url=f"{server.url}/{name}", name=name, server=server, faults=server.faults)


def test_checkpoint_and_result_round_trip_through_url_with_brackets(remote):
    run_search(remote.url, 100)
    result = run_search(remote.url)
    assert count_resume_calls(remote.url) <= 3
    result.save(f"{remote.url}.result")
    assert raypga.Result.load(f"{remote.url}.result").fun == result.fun


@pytest.mark.parametrize("schedule", [[True], [False, True]])
def test_one_failed_write_logs_warning_and_loses_nothing(schedule, remote, caplog):
    remote.faults.schedules["write"] = list(schedule)
    assert run_search(remote.url).nfev == 200
    warnings = [record.getMessage() for record in caplog.records if record.name == "raypga"]
    assert any("Cannot write" in text for text in warnings) and not any("password" in text for text in warnings)
    assert count_resume_calls(remote.url) <= 3


def test_run_returns_its_result_when_later_writes_fail(remote, caplog):
    run_search(remote.url)
    remote.faults.schedules["write"] = [True] * 1000
    assert run_search(remote.url, 300).nfev == 300 and "The run continues" in caplog.text
    assert count_resume_calls(remote.url) <= 3


@pytest.mark.parametrize("failure_count", [1, 1000])
def test_failed_read_does_not_mean_absent(failure_count, remote):
    run_search(remote.url)
    remote.faults.schedules["read"] = [True] * failure_count
    is_retried_by_client = failure_count == 1 and remote.url.startswith("s3")
    with contextlib.nullcontext() if is_retried_by_client else pytest.raises(CheckpointError, match="Cannot read"):
        run_search(remote.url, 50)
    remote.faults.schedules["read"] = []
    assert count_resume_calls(remote.url) <= 3


@pytest.mark.parametrize("remote", ["ftp"], indirect=True)
def test_checkpoint_is_updated_where_rename_does_not_replace(remote):
    remote.faults.rename_replaces = False
    run_search(remote.url, 100)
    run_search(remote.url)
    path = remote.server.directory / remote.name
    assert [name for name in os.listdir(path.parent) if name.startswith(remote.name)] == [remote.name]
    path.rename(f"{path}.previous")  # As after a crash between the two renames.
    assert count_resume_calls(remote.url) <= 3


def test_checkpoint_written_from_another_machine_is_not_overwritten(remote, tmp_path, caplog):
    run_search(tmp_path / "other", 500)
    content = (tmp_path / "other").read_bytes()
    file_system, name = fsspec.url_to_fs(remote.url)
    run_search(remote.url, 30, callback=lambda result: file_system.pipe_file(name, content) and False)
    assert "written by another run" in caplog.text
    assert file_system.cat_file(name) == content


@pytest.mark.parametrize("first_name", ["{}/run", "file://{}/run", "{}/link", "memory://{}/run"])
def test_second_run_is_rejected_while_the_first_holds_the_path(first_name, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "run")
    first_path = first_name.format(tmp_path)
    second_path = first_path if first_path.startswith("memory") else tmp_path / "run"

    def start_second_run(result):
        with pytest.raises(CheckpointError, match="in use by another run"):
            run_search(second_path, 100)

    run_search(first_path, callback=start_second_run)
    assert count_resume_calls(second_path) <= 3


def test_killed_run_releases_its_lock_even_if_a_forked_child_survives(tmp_path):
    code = (
        "import os, sys, raypga\n"
        "def wait_for_input(x):\n"
        "    if os.fork() == 0:\n"
        "        print('started', flush=True)\n"
        "    sys.stdin.read()\n"
        "    os._exit(0)\n"
        "raypga.minimize(wait_for_input, raypga.Real(-5, 5, size=3), seed=1, checkpoint=sys.argv[1])"
    )
    path = tmp_path / "run"
    with subprocess.Popen([sys.executable, "-c", code, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"started\n"
        with pytest.raises(CheckpointError, match="in use by another run"):
            run_search(path)
        process.kill()
        process.wait()
        assert run_search(path).nfev == 200
    assert os.listdir(tmp_path) == ["run"]


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_file_mode_is_kept(mode, tmp_path):
    paths = tmp_path / "run", tmp_path / "result"
    run_search(paths[0], 100).save(paths[1])
    for path in paths:
        path.chmod(mode)
    run_search(paths[0]).save(paths[1])
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [mode, mode]


def test_checkpoint_stays_at_its_path_when_the_fitness_changes_directory(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.chdir(tmp_path)
    run_search("run", f=lambda x: os.chdir(tmp_path / "scratch") or compute_sphere(x))
    assert count_resume_calls(tmp_path / "run") <= 3


def test_result_is_written_into_a_named_pipe(tmp_path):
    path, result = tmp_path / "pipe", run_search(None, 20)
    os.mkfifo(path)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        result.save(path)
        assert reader.read().startswith(b"raypga result")
    assert path.is_fifo()


def test_journal_on_a_url_is_current_during_the_run_and_merged_afterwards(remote):
    calls, counts = [], []

    def sleep_and_score(x):
        if len(calls) in (3, 11):
            counts.append(raypga.Result.load(remote.url).nfev)
        calls.append(x)
        time.sleep(0.01)
        return compute_sphere(x)

    result = run_search(remote.url, 14, sleep_and_score)
    assert counts == [3, 11] and len(raypga.Result.load(remote.url).evaluations["fun"]) == result.nfev == 14
    file_system, directory = fsspec.url_to_fs(remote.server.url, skip_instance_cache=True)
    assert sum(remote.name in name for name in file_system.ls(directory or "/", detail=False)) == 2
