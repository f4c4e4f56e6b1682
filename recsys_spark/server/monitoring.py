"""Prometheus metrics and the access log. Neither holds an id, an address or any other part of a request."""

import os
import time
from collections.abc import Iterator, Sequence
from datetime import datetime

from fastapi import Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Histogram, Summary, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recsys_spark import run_log
from recsys_spark.api.online import Recommendation
from recsys_spark.server.reloading import ModelReloader

METRICS_DIRECTORY_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"  # With it, prometheus-client sums over all workers.
LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)  # seconds


class ServerMetrics(Collector):
    def __init__(self, reloader: ModelReloader) -> None:
        self.reloader = reloader
        self.registry = CollectorRegistry()
        is_multiprocess = METRICS_DIRECTORY_VARIABLE in os.environ
        registry = None if is_multiprocess else self.registry
        self.requests = Counter("recsys_requests", "HTTP requests.", ["route", "status"], registry=registry)
        self.latency = Histogram(
            "recsys_request_latency_seconds", "Request latency.", ["route"], buckets=LATENCY_BUCKETS, registry=registry
        )
        self.fallback_share = Summary(
            "recsys_fallback_share", "The share of fallback items in a list of recommendations.", registry=registry
        )
        self.registry.register(self)
        if is_multiprocess:
            MultiProcessCollector(self.registry)

    def record_recommendations(self, rows: Sequence[Recommendation]) -> None:
        if rows:
            self.fallback_share.observe(sum(row.source == "fallback" for row in rows) / len(rows))

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Yield the gauges of the served model."""
        health = self.reloader.get_health()
        if health.created:
            age = time.time() - datetime.fromisoformat(health.created).timestamp()
            yield GaugeMetricFamily("recsys_model_age_seconds", "The time since the model was saved.", age)
        yield GaugeMetricFamily("recsys_model_behind", "1 if a newer model fails to load.", health.behind)
        yield GaugeMetricFamily("recsys_stale_rules", "The rule files that fail to load.", len(health.stale_rules))

    def create_response(self) -> Response:
        return Response(generate_latest(self.registry), media_type=CONTENT_TYPE_LATEST)


class RequestMonitor:
    """ASGI middleware that counts and times each request by its route, and logs it if `has_access_log`."""

    def __init__(self, app: ASGIApp, metrics: ServerMetrics, has_access_log: bool) -> None:
        self.app = app
        self.metrics = metrics
        self.has_access_log = has_access_log

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time = time.perf_counter()
        statuses = []

        async def send_message(message: Message) -> None:
            if message["type"] == "http.response.start":
                statuses.append(message["status"])
            await send(message)

        await self.app(scope, receive, send_message)
        for status in statuses:
            seconds = time.perf_counter() - start_time
            route = getattr(scope.get("route"), "path", "other")  # An unknown path may contain an id.
            self.metrics.requests.labels(route, status).inc()
            self.metrics.latency.labels(route).observe(seconds)
            if self.has_access_log:
                method = scope["method"] if scope["method"] in ("GET", "POST") else "OTHER"
                run_log.log.info("%s %s %d %.1f ms", method, route, status, 1000 * seconds)
