"""Running the server: in this process, or in workers that share one socket and one copy of the model."""

import os
import pickle
import socket
import tempfile
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from recsys_spark import run_log
from recsys_spark.errors import SettingError, use_command_line_syntax
from recsys_spark.models.config import Config
from recsys_spark.server.app import create_app
from recsys_spark.server.monitoring import METRICS_DIRECTORY_VARIABLE
from recsys_spark.server.reloading import ModelReloader
from recsys_spark.server.shared_model import SharedModelStore

LOOPBACK_HOSTS = ["127.0.0.1", "localhost", "::1", "[::1]"]
STATE_DIRECTORY_VARIABLE = "RECSYS_SERVER_STATE"  # tells a worker where its options and the model are
WORKER_TIMEOUT_SECONDS = 120  # A worker that does not respond for longer is replaced.


@dataclass(frozen=True)
class ServerOptions:
    model_path: str
    config: Config
    rule_paths: dict[str, str]
    host: str
    port: int
    worker_count: int
    has_access_log: bool

    def create_reloader(self, store: SharedModelStore | None = None) -> ModelReloader:
        return ModelReloader(self.model_path, self.config, self.rule_paths, store)

    def start_app(self, reloader: ModelReloader) -> FastAPI:
        reloader.start_polling()
        # Restrict the Host header on loopback, where a web page could otherwise reach the server by DNS rebinding.
        return create_app(reloader, LOOPBACK_HOSTS if self.host in LOOPBACK_HOSTS else None, self.has_access_log)


def run_server(options: ServerOptions) -> None:
    """Serve until the process is stopped. Raise InputError if the model, a rule or the address cannot be used."""
    if options.worker_count > 1:
        return _run_workers(options)
    reloader = options.create_reloader()
    listener = _create_listener(options.host, options.port)
    with use_command_line_syntax(False):  # HTTP clients have no command line.
        # uvicorn's access log would contain user ids.
        uvicorn.Server(uvicorn.Config(options.start_app(reloader), log_level="warning", access_log=False)).run(
            [listener]
        )


def _run_workers(options: ServerOptions) -> None:
    with tempfile.TemporaryDirectory(prefix="recsys-spark-server-") as directory_name:
        directory = Path(directory_name)
        options.create_reloader(SharedModelStore(directory))  # It reports invalid input, and fills the store.
        (directory / "options").write_bytes(pickle.dumps(options))
        os.environ[STATE_DIRECTORY_VARIABLE] = os.environ[METRICS_DIRECTORY_VARIABLE] = directory_name
        with _create_listener(options.host, options.port) as listener:
            uvicorn.run(
                f"{__name__}:{create_worker_app.__name__}",
                factory=True,
                fd=listener.fileno(),
                workers=options.worker_count,
                timeout_worker_healthcheck=WORKER_TIMEOUT_SECONDS,
                log_level="warning",
                access_log=False,
            )


def create_worker_app() -> FastAPI:
    run_log.log.addHandler(run_log.create_stream_handler())
    run_log.log.setLevel("INFO")
    directory = Path(os.environ[STATE_DIRECTORY_VARIABLE])
    options: ServerOptions = pickle.loads((directory / "options").read_bytes())
    return options.start_app(options.create_reloader(SharedModelStore(directory)))


def _create_listener(host: str, port: int) -> socket.socket:
    address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=address_family)
    except (OSError, OverflowError) as error:
        raise SettingError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port.", "port"
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    run_log.log.info("Serving on http://%s:%d; /docs describes the API", host, listener.getsockname()[1])
    return listener
