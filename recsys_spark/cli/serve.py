"""The command `serve`, which runs the HTTP server without Spark."""

from recsys_spark.cli.options import Options
from recsys_spark.dataset.stored_rules import RULE_PURPOSES
from recsys_spark.errors import SettingError, format_flag, import_optional

BATCH_ONLY_INPUTS = frozenset({"users", "history", "recent"})  # They would change the lists, so they are not ignored.
MAX_WORKERS = 256


def execute_serve(options: Options) -> None:
    """Serve a saved model over HTTP until the process is stopped, and reload the model and the rules as they change.

    Raises:
        SettingError: If the config sets one of `BATCH_ONLY_INPUTS`, or a flag of the server is invalid.
    """
    for module_name in ("uvicorn", "fastapi", "prometheus_client", "filelock", "cloudpickle"):
        import_optional(module_name, "serve")
    from recsys_spark.server.process import ServerOptions, run_server

    if unsupported_flags := sorted(options.unused_flags & BATCH_ONLY_INPUTS):
        flag = unsupported_flags[0]
        raise SettingError(
            f"serve cannot apply `{flag}`, which is an input of batch jobs. Remove it from the config file or --set. "
            f"A request can include `history` and `recent`, and {format_flag('exclude_users')} excludes users.",
            flag,
        )
    worker_count = options.get_required("workers")
    if not 1 <= worker_count <= MAX_WORKERS:
        raise SettingError(f"--workers {worker_count} is not allowed. Give 1 to {MAX_WORKERS}.", "workers")
    server_options = ServerOptions(
        model_path=options.get_required("saved_path"),
        config=options.config,
        rule_paths=options.get_present(*RULE_PURPOSES, "exclude_users"),
        host=options.get_required("host"),
        port=options.get_required("port"),
        worker_count=worker_count,
        has_access_log=options.get("access_log", False),
    )
    run_server(server_options)
