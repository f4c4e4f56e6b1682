"""Reading interactions through a runtime, for tests of both readers."""

import pyarrow as pa

from recsys_spark.api.batch import PandasModel
from recsys_spark.ingest.parsing.fields import to_plain_array
from recsys_spark.ingest.schema.inference import infer_plan
from recsys_spark.ingest.specs import INPUT_SPECS
from recsys_spark.models.config import Config
from recsys_spark.settings import Settings


def write_file(directory, content, name="log.csv"):
    (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return directory / name


def open_log(runtime, source, **settings):
    return runtime.open_table(source, INPUT_SPECS["ratings"], Settings(**settings))


def read_log(runtime, source, exclude_users=None, **settings):
    """Return the validated `Rows` of the interactions in `source`."""
    sources = {"ratings": source, "exclude_users": exclude_users}
    return runtime.read_inputs(sources, Settings(**settings))["ratings"]


def parse_log(runtime, source, **settings):
    """Return each parsed row of `source` as a tuple that ends with its error code, sorted as text."""
    planned = infer_plan(open_log(runtime, source, **settings), Settings(**settings))
    plan = planned.plan
    batches = planned.table.collect_batches(plan.source_columns, lambda batch: plan.parse_batch(batch).values)
    columns = (to_plain_array(column).to_pylist() for column in pa.concat_tables(batches).columns)
    return sorted(zip(*columns, strict=True), key=str)


def train_popular(runtime, source, items=None, **settings):
    return PandasModel.train(runtime, "popular", Config.from_layers(settings), source, items)


def compute_popularity(runtime, source, **settings):
    """Return the popularity score of each item id in `source`, best first."""
    ranking = train_popular(runtime, source, **settings).popular(100)
    return dict(zip(ranking["item"], ranking["score"], strict=True))
