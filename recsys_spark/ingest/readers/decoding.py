"""From bytes to text."""

import codecs

from recsys_spark.errors import DataError, format_setting


def decode_text(content: bytes, name: str, encoding: str | None = None) -> tuple[str, str]:
    """Return the text of `content`, which may end within a character, and its encoding. `name` is for messages."""
    import chardet  # Its import is slow, and Parquet inputs do not need it.

    encoding = (
        encoding
        or chardet.detect(content, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(content))["encoding"]
    )
    if encoding is None:
        raise DataError(
            f"{name} is not a text file. Give Parquet, CSV, JSON Lines or a workbook, or set encoding.", name
        )
    try:
        return codecs.getincrementaldecoder(encoding)().decode(content).lstrip("\ufeff"), codecs.lookup(encoding).name
    except UnicodeError as error:
        raise DataError(
            f"{name} is not in {encoding} ({error}). Name its encoding with {format_setting('encoding', 'NAME')}.", name
        ) from error


def is_utf8(encoding: str) -> bool:
    return encoding.startswith(("utf-8", "ascii"))
