"""The command `fetch`, which downloads a MovieLens dataset from its publisher, GroupLens."""

import re
import shutil
import tempfile
import urllib.request
import zipfile
from pathlib import Path

from recsys_spark import run_log
from recsys_spark.cli.options import Options
from recsys_spark.errors import DataError, SettingError, StorageError, suggest_alternative
from recsys_spark.ingest.readers.decoding import decode_text

DEFAULT_BASE_URL = "https://files.grouplens.org/datasets/movielens"
DATASET_NAMES = ("ml-latest-small", "ml-100k", "ml-1m", "ml-10m", "ml-20m", "ml-25m", "ml-32m")
TIMEOUT_SECONDS = 60
LICENSE_SECTION = re.compile(r"^[^\n]*usage license.*?(?=^citation)", re.IGNORECASE | re.DOTALL | re.MULTILINE)


def execute_fetch(options: Options) -> str:
    """Download a dataset, extract it unmodified to `--out`, and return its license text.

    Raises:
        SettingError: If the dataset name is unknown.
        StorageError: If `--out` is not empty and `--overwrite` is not set, or if it contains unrelated files.
        DataError: If the download fails or the archive is corrupt.
    """
    name = options.get_required("name")
    if name not in DATASET_NAMES:
        raise SettingError(f"Unknown dataset '{name}'. {suggest_alternative(name, DATASET_NAMES)}", "name")
    destination = Path(options.get("out", f"data/{name}")).resolve()
    if not _is_available(destination, options.get("overwrite", False)):
        raise StorageError(
            f"{destination} exists. Add --overwrite to download it again, or choose another --out.", destination
        )
    url = f"{options.get('url', DEFAULT_BASE_URL).rstrip('/')}/{name}.zip"
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{destination.name}.work-", dir=destination.parent) as work_directory:
        extracted_directory = _download_and_extract(url, Path(work_directory))
        for path in destination.rglob("*"):
            if not (extracted_directory / path.relative_to(destination)).exists():
                raise StorageError(
                    f"{destination} contains {path.name}, which is not part of {name}. Choose another --out.",
                    destination,
                )
        if destination.exists():
            destination.rename(Path(work_directory, "old"))
        extracted_directory.rename(destination)
    return (
        f"{_read_license(destination)}\n\n"
        f"{name} is in {destination}. It is published by GroupLens Research, under the license above."
    )


def _is_available(destination: Path, overwrite: bool) -> bool:
    """Return whether `destination` is absent, an empty directory, or a directory that `overwrite` may replace."""
    if not destination.exists():
        return True
    return not destination.is_file() and (overwrite or not any(destination.iterdir()))


def _download_and_extract(url: str, work_directory: Path) -> Path:
    """Extract the ZIP archive at `url` under `work_directory`, and return the directory that contains its files."""
    archive_path = work_directory / "download.zip"
    extracted_directory = work_directory / "unpacked"
    try:
        with run_log.log_stage(f"Download {url}"):
            with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response, archive_path.open("wb") as file:
                shutil.copyfileobj(response, file)
            with zipfile.ZipFile(archive_path) as archive:
                archive.extractall(extracted_directory)  # Also verifies each file's checksum.
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise DataError(
            f"{url} could not be downloaded: {error}. Check the network, or specify a mirror with --url.", url
        ) from error
    entries = list(extracted_directory.iterdir())
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else extracted_directory


def _read_license(directory: Path) -> str:
    """Return the license section of the README in `directory`, or the whole README if it has no such section."""
    readme = "\n".join(decode_text(path.read_bytes(), str(path))[0] for path in sorted(directory.glob("README*")))
    license_match = LICENSE_SECTION.search(readme)
    return (license_match[0] if license_match else readme).strip()
