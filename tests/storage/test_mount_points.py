"""A target that cannot be renamed. tests/system/test_faults.py tests the same on real mounts."""

import pathlib
import threading

import pytest

from recsys_spark import Popular, files
from recsys_spark.errors import StorageError
from recsys_spark.files import LocalPath
from recsys_spark.storage.output import open_output
from tests.helpers import load_local
from tests.storage.fault_injection import expect_kill_after_renames


@pytest.fixture
def volume(tmp_path, monkeypatch):
    """A directory that the mount table lists. Like a new ext4 volume, it contains only `lost+found`."""
    directory = tmp_path / "parent/my volume"
    (directory / "lost+found").mkdir(parents=True)
    escaped = str(directory).replace(" ", r"\040")
    (tmp_path / "mountinfo").write_text(f"36 35 98:0 /source {escaped} rw - ext4 /dev/root rw\n")
    monkeypatch.setattr(files, "MOUNT_TABLE", tmp_path / "mountinfo", raising=False)
    return directory


def write_result(target, content, names=("a/table", "b"), overwrite=True):
    with open_output(LocalPath(str(target)), overwrite) as (output, _):
        for name in names:
            (output.directory / name).write(content)


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def read_contents(directory):
    return {(directory / name).read_bytes() for name in ("a/table", "b")}


def test_overwrite_keeps_the_directory_itself(volume):
    inode = volume.stat().st_ino
    write_result(volume, b"old")
    write_result(volume, b"new")
    assert read_contents(volume) == {b"new"}
    assert volume.stat().st_ino == inode


def test_overwrite_removes_the_old_files(volume):
    write_result(volume, b"old", ["a/table", "c/d/table"])
    write_result(volume, b"new")
    assert list_names(volume) == ["a", "b", "lost+found", "manifest.json"]


def test_nothing_is_written_to_the_parent(volume):
    with open_output(LocalPath(str(volume)), overwrite=False):
        assert list_names(volume.parent) == [volume.name]


def test_a_result_is_not_replaced_without_overwrite(volume):
    write_result(volume, b"old")
    with pytest.raises(StorageError, match="already contains a result"):
        write_result(volume, b"new", overwrite=False)


def test_a_model_loads_from_a_mount_point(films, volume):
    model = Popular().fit_local(films[0]).batch
    model.save(volume)
    assert load_local(volume).popular(3).equals(model.popular(3))


def test_a_directory_in_a_read_only_parent_is_written(tmp_path, monkeypatch):
    original_mkdir = pathlib.Path.mkdir
    target = tmp_path / "out"
    target.mkdir()

    def deny_sibling_directories(path, *arguments, **options):
        if path.parent == tmp_path and path != target:
            raise PermissionError(13, "Permission denied")
        original_mkdir(path, *arguments, **options)

    monkeypatch.setattr(pathlib.Path, "mkdir", deny_sibling_directories)
    write_result(target, b"new")
    assert read_contents(target) == {b"new"}


@pytest.mark.parametrize("rename_count", range(1, 7))
def test_the_next_run_recovers_from_a_kill_after_any_rename(volume, rename_count):
    write_result(volume, b"old")

    with expect_kill_after_renames(LocalPath, rename_count):
        write_result(volume, b"new")
    with pytest.raises(ZeroDivisionError), open_output(LocalPath(str(volume)), overwrite=True):
        raise ZeroDivisionError
    assert read_contents(volume) == ({b"new"} if rename_count == 6 else {b"old"})


def test_a_starting_run_waits_for_a_replacement_in_progress(volume, monkeypatch):
    write_result(volume, b"old")
    original_rename = LocalPath.rename_to
    entered = threading.Event()
    entered_early = []

    def start_second_run():
        with pytest.raises(ZeroDivisionError), open_output(LocalPath(str(volume)), overwrite=True):
            entered.set()
            raise ZeroDivisionError

    def rename_and_start(source, destination):
        original_rename(source, destination)
        if second_run.ident is None:
            second_run.start()
            entered_early.append(entered.wait(timeout=1))

    second_run = threading.Thread(target=start_second_run)
    monkeypatch.setattr(LocalPath, "rename_to", rename_and_start)
    write_result(volume, b"new")
    second_run.join()
    assert entered_early == [False]
    assert read_contents(volume) == {b"new"}
