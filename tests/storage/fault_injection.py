"""Simulating a driver that is killed while it replaces a result."""

from contextlib import contextmanager

import pytest


def raise_interrupt(*_):
    raise KeyboardInterrupt


@contextmanager
def expect_kill_after_renames(path_class, rename_count):
    """Make every rename and deletion after `rename_count` renames raise KeyboardInterrupt, and expect that error."""
    original_rename = path_class.rename_to
    renamed_paths = []

    def rename_until_killed(source, destination):
        original_rename(source, destination)
        renamed_paths.append(source)
        if len(renamed_paths) == rename_count:
            patch.setattr(path_class, "rename_to", raise_interrupt)
            patch.setattr(path_class, "delete", raise_interrupt)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(path_class, "rename_to", rename_until_killed)
        yield
