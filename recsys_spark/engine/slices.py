"""The file format of blocks: a Parquet table with one binary column of slices, each about 1 MiB in .npz format."""

import io
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from recsys_spark.kernels.block import Array, Block

BYTES_PER_SLICE = 2**20
SLICES_PER_ROW_GROUP = 8
COLUMN_NAME = "block"


def encode_block(block: Block) -> bytes:
    """Serialize `block` in .npz format, which stores raw numeric arrays with checksums."""
    arrays = {"rows": block.rows, "indptr": block.indptr, "cols": block.cols}
    arrays |= {f"cells.{name}": values for name, values in block.entry_values.items()}
    arrays |= {f"dense.{name}": values for name, values in block.row_values.items()}
    content = io.BytesIO()
    np.savez(content, **arrays)  # type: ignore[arg-type]
    return content.getvalue()


def decode_block(content: bytes) -> Block:
    """Deserialize the `content` that `encode_block` returned. Raise BadZipFile if it is corrupt."""
    arrays = np.load(io.BytesIO(content), allow_pickle=False)

    def read_values(prefix: str) -> dict[str, Array]:
        return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}

    return Block(arrays["rows"], arrays["indptr"], arrays["cols"], read_values("cells."), read_values("dense."))


def to_parquet(block: Block) -> bytes:
    """Return the content of a Parquet file that stores `block` as slices."""
    encoded_slices = map(encode_block, block.split_into_chunks(BYTES_PER_SLICE))
    table = pa.table({COLUMN_NAME: pa.array(encoded_slices, pa.large_binary())})
    content = io.BytesIO()
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False, "store_schema": False}
    pq.write_table(table, content, row_group_size=SLICES_PER_ROW_GROUP, **options)
    return content.getvalue()


def from_parquet(content: bytes) -> Iterator[Block]:
    """Yield the slices that are stored in the Parquet file `content`."""
    for batch in pq.ParquetFile(pa.BufferReader(content)).iter_batches(SLICES_PER_ROW_GROUP, use_threads=False):
        yield from map(decode_block, batch.column(0).to_pylist())
