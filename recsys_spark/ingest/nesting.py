"""Flattening of nested columns: the fields of a struct become dotted columns, and an array of items becomes rows."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def is_list_type(data_type: pa.DataType) -> bool:
    return pa.types.is_list(data_type) or pa.types.is_large_list(data_type) or pa.types.is_fixed_size_list(data_type)


def iter_flat_fields(name: str, data_type: pa.DataType) -> Iterator[pa.Field]:
    """Yield the columns that `flatten_structs` makes of the column `name`."""
    if pa.types.is_struct(data_type):
        for field in data_type:
            yield from iter_flat_fields(f"{name}.{field.name}", field.type)
    else:
        yield pa.field(name, data_type)


def flatten_structs(batch: pa.Table) -> pa.Table:
    while any(map(pa.types.is_struct, batch.schema.types)):
        batch = batch.flatten()
    return batch


def explode_column(batch: pa.Table, name: str) -> pa.Table:
    """Return one row for each element of the list column `name`. An empty or null list gives one row with null."""
    lists = batch[name].combine_chunks()
    lengths = np.asarray(pc.list_value_length(lists).fill_null(0))
    row_indices = np.repeat(np.arange(len(lists)), np.maximum(lengths, 1))
    has_element = lengths[row_indices] > 0
    elements = pc.list_flatten(lists).take(pa.array(np.cumsum(has_element) - 1, mask=~has_element))
    others = {other: batch[other].take(row_indices) for other in batch.column_names if other != name}
    return pa.table({other: others.get(other, elements) for other in batch.column_names})
