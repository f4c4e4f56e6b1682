"""A saved model behind HTTP. Responses hold items alone: never a user's id, history, attributes or reasons."""

from collections.abc import Sequence
from typing import Annotated, Any

import pyarrow as pa
import pyarrow.compute as pc
from fastapi import Depends, FastAPI, Query, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from starlette.middleware.trustedhost import TrustedHostMiddleware

from recsys_spark import __version__
from recsys_spark.api.online import Neighbor, OnlineModel, Recommendation
from recsys_spark.caching import cached
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.ids import cast_losslessly, format_ids, to_id_array
from recsys_spark.errors import InputError
from recsys_spark.server.guards import (
    RequestGuard,
    create_error_response,
    reject_ignored_parameters,
    report_validation_error,
)
from recsys_spark.server.monitoring import RequestMonitor, ServerMetrics
from recsys_spark.server.reloading import ModelReloader
from recsys_spark.server.schemas import (
    Health,
    NeighborResponse,
    RecommendationResponse,
    RecommendQuery,
    RecommendRequest,
    SimilarQuery,
    SimilarRequest,
)

MAX_SAFE_INTEGER = 2**53 - 1  # JavaScript rounds larger JSON numbers


@cached
def has_safe_numeric_ids(data: Dataset) -> bool:
    """Return whether all item ids of `data` are whole numbers that JavaScript reads exactly."""
    ids = data.items.ids
    if not pa.types.is_integer(ids.type) and not pa.types.is_floating(ids.type):
        return False
    if cast_losslessly(ids, pa.int64()) is None:
        return False
    return all(abs(bound) <= MAX_SAFE_INTEGER for bound in pc.min_max(ids).as_py().values())


def serialize_rows(model: OnlineModel, rows: Sequence[Recommendation | Neighbor]) -> list[dict[str, Any]]:
    """Return `rows` as JSON objects. Item ids are strings unless JavaScript reads all of the model's ids exactly."""
    item_ids = [row.item for row in rows]
    if has_safe_numeric_ids(model.bundle.data):  # A rule or a request may have added other ids.
        item_ids = [str(item) if isinstance(item, int) and abs(item) > MAX_SAFE_INTEGER else item for item in item_ids]
    else:
        ids = to_id_array(item_ids)
        is_narrow = pa.types.is_floating(ids.type) and model.bundle.data.items.type == pa.float32()
        item_ids = format_ids(ids.cast(pa.float32()) if is_narrow else ids).to_pylist()
    return [row._asdict() | {"item": item_id} for row, item_id in zip(rows, item_ids, strict=True)]


def create_app(reloader: ModelReloader, hosts: list[str] | None = None, has_access_log: bool = False) -> FastAPI:
    """Return the HTTP application for the model of `reloader`. It accepts the Host headers `hosts`, by default any."""
    app = FastAPI(title="recsys-spark", version=__version__, dependencies=[Depends(reject_ignored_parameters)])
    metrics = ServerMetrics(reloader)
    app.add_middleware(RequestGuard)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts)
    app.add_middleware(RequestMonitor, metrics=metrics, has_access_log=has_access_log)
    app.add_exception_handler(InputError, lambda _, error: create_error_response(400, str(error)))
    app.add_exception_handler(RequestValidationError, report_validation_error)

    def recommend_items(request: RecommendRequest | RecommendQuery) -> Any:
        model = reloader.get_model()
        rows = model.recommend(**request.model_dump(exclude_none=True))
        metrics.record_recommendations(rows)
        return serialize_rows(model, rows)

    def find_similar_items(request: SimilarRequest | SimilarQuery) -> Any:
        model = reloader.get_model()
        return serialize_rows(model, model.similar(**request.model_dump(exclude_none=True)))

    @app.post("/recommend")
    def recommend_from_body(request: RecommendRequest) -> list[RecommendationResponse]:
        """Return the best items for a stored user or a given history. Without either, return the popular items."""
        return recommend_items(request)

    @app.get("/recommend")
    def recommend_from_query(query: Annotated[RecommendQuery, Query()]) -> list[RecommendationResponse]:
        """Return the best items for a stored user."""
        return recommend_items(query)

    @app.post("/similar")
    def find_similar_from_body(request: SimilarRequest) -> list[NeighborResponse]:
        """Return the items that are substitutes or complements of `item`, under the list rules."""
        return find_similar_items(request)

    @app.get("/similar")
    def find_similar_from_query(query: Annotated[SimilarQuery, Query()]) -> list[NeighborResponse]:
        """Return the items that are substitutes or complements of `item`."""
        return find_similar_items(query)

    @app.get("/health")
    def get_health() -> Health:
        """Describe the served model, and any newer model or rule file that fails to load."""
        return reloader.get_health()

    @app.get("/metrics", response_class=PlainTextResponse)
    def get_metrics() -> Response:
        """Return the metrics of all workers, for Prometheus."""
        return metrics.create_response()

    return app
