"""Sentence embeddings of item text, from a pretrained model."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from recsys_spark.errors import SettingError, import_optional
from recsys_spark.ingest.parsing.vectors import VECTOR_TYPE


def encode_texts(model_name: str, texts: list[str], thread_count: int | None) -> pa.Array:
    """Return the embedding of each of `texts`, or null for a blank one. `thread_count` is as in `load_encoder`."""
    present_texts = [text for text in texts if text.strip()]
    vectors = iter(load_encoder(model_name, thread_count).encode(present_texts, show_progress_bar=False))
    return pa.array([np.asarray(next(vectors), np.float32) if text.strip() else None for text in texts], VECTOR_TYPE)


@cache
def load_encoder(name: str, thread_count: int | None) -> Any:
    """Load the model `name`. A `thread_count` limits the threads of PyTorch in this process."""
    library = import_optional("sentence_transformers", "encoder")
    if thread_count:
        import_optional("torch", "encoder").set_num_threads(thread_count)
    try:
        return library.SentenceTransformer(name, device="cpu", trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise SettingError(
            f"encoder={name!r} cannot be opened: {str(error).splitlines()[0]} Give a model's name on Hugging Face, "
            "or its directory."
        ) from error
