"""The command `fetch`, against a local HTTP server."""

import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from tests.cli.helpers import run_command

README = "Summary\n\nUsage License\n=====\nNo commercial use.\n\nCitation\n=====\nA paper."
RATINGS = "1\t2\t3\t4\n"


@pytest.fixture(scope="module")
def mirror_url(tmp_path_factory):
    """Serve a valid ml-100k.zip and a truncated ml-1m.zip, and yield the server's URL."""
    directory = tmp_path_factory.mktemp("mirror")
    with zipfile.ZipFile(directory / "ml-100k.zip", "w") as archive:
        archive.writestr("ml-100k/README", README)
        archive.writestr("ml-100k/u.data", RATINGS)
    (directory / "ml-1m.zip").write_bytes((directory / "ml-100k.zip").read_bytes()[:80])
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def run_fetch(mirror_url, tmp_path):
    return partial(run_command, "fetch", "--url", mirror_url, "--out", tmp_path / "out")


def test_fetch_extracts_the_archive(run_fetch, tmp_path):
    status, _ = run_fetch("ml-100k")
    assert status == 0
    assert (tmp_path / "out/u.data").read_text() == RATINGS


def test_fetch_prints_only_the_license_section(run_fetch):
    _, output = run_fetch("ml-100k")
    assert "No commercial use." in output
    assert "A paper" not in output


@pytest.mark.parametrize(("flags", "expected_status", "expected_content"), [([], 2, ""), (["--overwrite"], 0, RATINGS)])
def test_existing_dataset_is_replaced_only_with_overwrite(
    run_fetch, tmp_path, flags, expected_status, expected_content
):
    run_fetch("ml-100k")
    (tmp_path / "out/u.data").write_text("")
    status, _ = run_fetch("ml-100k", *flags)
    assert status == expected_status
    assert (tmp_path / "out/u.data").read_text() == expected_content


def test_overwrite_does_not_delete_unrelated_files(run_fetch, tmp_path):
    run_fetch("ml-100k")
    (tmp_path / "out/notes.txt").touch()
    status, _ = run_fetch("ml-100k", "--overwrite")
    assert status == 2
    assert (tmp_path / "out/notes.txt").exists()


@pytest.mark.parametrize("name", ["ml-1m", "ml-10m"], ids=["truncated", "missing"])
def test_failed_download_leaves_no_files(run_fetch, tmp_path, name):
    status, output = run_fetch(name)
    assert status == 2
    assert "could not be downloaded" in output
    assert list(tmp_path.iterdir()) == []
