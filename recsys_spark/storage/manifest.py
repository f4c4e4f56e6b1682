"""manifest.json: the files and provenance of an output directory. A directory without one is not a result."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timezone
from typing import Any
from zipfile import BadZipFile

from pydantic import BaseModel

from recsys_spark import __version__
from recsys_spark.errors import InputError, StorageError
from recsys_spark.files import Path
from recsys_spark.results import MANIFEST, PRODUCT
from recsys_spark.run_log import RunRecord

MODEL_FILE = "model.json"  # present only in a result that is a saved model
FORMAT_VERSION = 3
CORRUPTION_REMEDY = "Copy the whole directory again, or train again."


class ManifestSchema(BaseModel, strict=True):
    """The entries of a manifest that reading a model depends on."""

    format_version: int
    files: dict[str, int]
    checksums: dict[str, int] = {}


def write_manifest(directory: Path, run_record: RunRecord, metadata: dict[str, Any]) -> None:
    """Write the manifest of `directory`: its current files, `metadata`, and the contents of `run_record`."""
    files = {name: size for name, size in sorted(directory.walk()) if not is_checksum_file(name)}
    manifest = {
        "product": PRODUCT,
        "version": __version__,
        "format_version": FORMAT_VERSION,
        "created": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        **metadata,
        **run_record.facts,
        "seconds": run_record.seconds,
        "files": files,
    }
    if MODEL_FILE in files:
        manifest["checksums"] = {
            name: (directory / name).compute_checksum() for name in files if _is_cheap_to_read(directory, name)
        }
    (directory / MANIFEST).write(json.dumps(manifest, indent=2, ensure_ascii=False).encode())


def read_manifest(directory: Path) -> dict[str, Any] | None:
    """Return the recsys-spark manifest of `directory`, or None if it has none. Raise StorageError if it is corrupt."""
    if not directory.is_directory() or not (directory / MANIFEST).exists():
        return None
    try:
        manifest = json.loads((directory / MANIFEST).read())
    except ValueError as error:
        raise StorageError(
            f"{directory / MANIFEST} is damaged ({error}). Restore the directory, or write it again.",
            directory / MANIFEST,
        ) from error
    return manifest if isinstance(manifest, dict) and manifest.get("product") == PRODUCT else None


def verify_files(directory: Path, manifest: dict[str, Any]) -> None:
    """Raise StorageError if `manifest` has a newer format version, or the files in `directory` do not match it."""
    ManifestSchema.model_validate(manifest)
    if manifest["format_version"] > FORMAT_VERSION:
        raise StorageError(
            f"{directory} has format version {manifest['format_version']}, and recsys-spark {__version__} reads up to "
            f"{FORMAT_VERSION}. Upgrade to {manifest['version']} or later, or train again.",
            directory,
        )
    sizes = dict(directory.walk())
    for name, size in manifest["files"].items():
        if size and sizes.get(name) != size:
            problem = f"has {sizes[name]:,} bytes instead of {size:,}" if name in sizes else "is missing"
            raise StorageError(f"{directory} is damaged: {name} {problem}. {CORRUPTION_REMEDY}", directory)
    for name, checksum in manifest.get("checksums", {}).items():
        if sizes.get(name) and _is_cheap_to_read(directory, name) and (directory / name).compute_checksum() != checksum:
            raise StorageError(
                f"{directory} is damaged: {name} has changed since it was written. {CORRUPTION_REMEDY}", directory
            )


@contextmanager
def translate_corruption_errors(directory: Path) -> Iterator[None]:
    """Raise StorageError for corruption in `directory` that no checksum covers, such as in the manifest itself.

    A `TypeError` or an `AttributeError` indicates a bug, and propagates unchanged.
    """
    try:
        yield
    except InputError:
        raise
    except (LookupError, ValueError, OSError, BadZipFile) as error:
        raise StorageError(
            f"{directory} is damaged ({type(error).__name__}: {error}). {CORRUPTION_REMEDY}", directory
        ) from error


def _is_cheap_to_read(directory: Path, name: str) -> bool:
    """Return whether the driver can read the file `name` cheaply. The other files have a checksum in each slice."""
    return directory.local_path is not None or not name.rpartition("/")[2].startswith("part-")


def is_checksum_file(name: str) -> bool:
    """Return whether `name` is a .crc file, which Hadoop creates next to each file that it writes locally."""
    return name.endswith(".crc") and name.rpartition("/")[2].startswith(".")
