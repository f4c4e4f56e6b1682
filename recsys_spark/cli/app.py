"""The commands and their flags. Spark is imported only when a command runs, which keeps `--help` fast."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, Any

import typer

from recsys_spark.errors import InputError, escape_control_characters, use_command_line_syntax

GC_THRESHOLD = 100_000  # allocations between collections

app = typer.Typer(
    help="Collaborative filtering, content-based and hybrid recommenders on Spark. "
    "A PATH is a Parquet, CSV or JSON Lines file, directory or glob, or table:db.name.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _define_option(flag: str, metavar: str | None, help_text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help_text, show_default=False)


SavedModelArgument = Annotated[str, typer.Argument(metavar="MODEL", help="The directory of a saved model.")]
RatingsOption = Annotated[
    str | None,
    _define_option(
        "--ratings",
        "PATH",
        "Interactions (explicit or implicit feedback): user, item, and optionally rating and timestamp.",
    ),
]
ItemsOption = Annotated[
    str | None,
    _define_option("--items", "PATH", "Item features: item, and any text, categorical, numeric or embedding columns."),
]
ModelOption = Annotated[str | None, _define_option("--model", "NAME", "The model to train; `models` lists the names.")]
PairsOption = Annotated[str | None, _define_option("--pairs", "PATH", "The (user, item) pairs to predict ratings for.")]
ListLengthOption = Annotated[int | None, _define_option("--n", "N", "The length of each top-N list (default 10).")]
CandidatesOption = Annotated[
    str | None, _define_option("--candidates", "PATH", "Recommend only these items or (user, item) pairs.")
]
ExcludeOption = Annotated[
    str | None, _define_option("--exclude", "PATH", "Never recommend these items or (user, item) pairs.")
]
ExcludeUsersOption = Annotated[
    str | None,
    _define_option("--exclude-users", "PATH", "Exclude these users from training, recommendations and audiences."),
]
UsersOption = Annotated[str | None, _define_option("--users", "PATH", "Score only these users.")]
HistoryOption = Annotated[
    str | None,
    _define_option("--history", "PATH", "Score the users or baskets in these interactions, without retraining."),
]
RecentOption = Annotated[
    str | None, _define_option("--recent", "PATH", "Recent interactions to append to the stored user histories.")
]
BoostOption = Annotated[
    str | None, _define_option("--boost", "PATH", "Score multipliers, in the columns item and boost.")
]
UserAttributesOption = Annotated[
    str | None, _define_option("--user-attributes", "PATH", "User features: user, and any other columns.")
]
SplitOption = Annotated[
    str | None,
    _define_option(
        "--split",
        "KIND",
        "The train/test split: time, random, last, sessions, or for cold start new-items or new-users.",
    ),
]
TestOption = Annotated[
    str | None, _define_option("--test", "PATH", "A separate test set, instead of a split of --ratings.")
]
OutputOption = Annotated[str | None, _define_option("--out", "DIR", "The output directory.")]
OutputTableOption = Annotated[
    str | None, _define_option("--out-table", "NAME", "A catalog table whose rows the main result also replaces.")
]
OverwriteOption = Annotated[bool | None, _define_option("--overwrite", None, "Replace an existing result in DIR.")]
ConfigOption = Annotated[
    str | None, _define_option("--config", "FILE.toml", "A file of settings and flags. Command-line flags override it.")
]
SettingsOption = Annotated[
    list[str] | None, _define_option("--set", "KEY=VALUE", "A setting or hyperparameter. Repeatable.")
]


def _dispatch_command(module_name: str, function_name: str, arguments: dict[str, Any]) -> None:
    """Import `module_name` from this package, call `function_name` with the parsed `arguments`, and print its text."""
    from recsys_spark.cli.options import Options
    from recsys_spark.cli.progress import report_progress

    options = Options.from_arguments(arguments)
    with report_progress():
        handler = getattr(import_module(f"recsys_spark.cli.{module_name}"), function_name)
        output_text = handler(options)
    if output_text:
        typer.echo(escape_control_characters(output_text))


@app.command()
def run(
    ratings: RatingsOption = None,
    items: ItemsOption = None,
    user_attributes: UserAttributesOption = None,
    model: ModelOption = None,
    pairs: PairsOption = None,
    n: ListLengthOption = None,
    boost: BoostOption = None,
    candidates: CandidatesOption = None,
    exclude: ExcludeOption = None,
    exclude_users: ExcludeUsersOption = None,
    out: OutputOption = None,
    out_table: OutputTableOption = None,
    overwrite: OverwriteOption = None,
    config: ConfigOption = None,
    settings: SettingsOption = None,
) -> None:
    """Train a model, write recommendations and, with --pairs, predict ratings."""
    _dispatch_command("commands", "execute_run", locals())


@app.command()
def train(
    ratings: RatingsOption = None,
    items: ItemsOption = None,
    user_attributes: UserAttributesOption = None,
    model: ModelOption = None,
    exclude_users: ExcludeUsersOption = None,
    out: OutputOption = None,
    overwrite: OverwriteOption = None,
    config: ConfigOption = None,
    settings: SettingsOption = None,
) -> None:
    """Train a model and save it."""
    _dispatch_command("commands", "execute_train", locals())


@app.command()
def recommend(
    saved_path: SavedModelArgument,
    n: ListLengthOption = None,
    users: UsersOption = None,
    history: HistoryOption = None,
    recent: RecentOption = None,
    boost: BoostOption = None,
    user_attributes: UserAttributesOption = None,
    candidates: CandidatesOption = None,
    exclude: ExcludeOption = None,
    items: ItemsOption = None,
    exclude_users: ExcludeUsersOption = None,
    out: OutputOption = None,
    out_table: OutputTableOption = None,
    overwrite: OverwriteOption = None,
    config: ConfigOption = None,
    settings: SettingsOption = None,
) -> None:
    """Write the top-N unseen items for each user."""
    _dispatch_command("commands", "execute_recommend", locals())


@app.command()
def audience(
    saved_path: SavedModelArgument,
    for_: Annotated[
        str | None, _define_option("--for", "PATH", "The items to find users for, in the column item.")
    ] = None,
    n: Annotated[int | None, _define_option("--n", "N", "The number of users per item (default 100).")] = None,
    users: UsersOption = None,
    exclude: ExcludeOption = None,
    recent: RecentOption = None,
    exclude_users: ExcludeUsersOption = None,
    out: OutputOption = None,
    out_table: OutputTableOption = None,
    overwrite: OverwriteOption = None,
    config: ConfigOption = None,
    settings: SettingsOption = None,
) -> None:
    """Write the top-N users for each item in --for."""
    _dispatch_command("commands", "execute_audience", locals())


@app.command()
def predict(
    saved_path: SavedModelArgument,
    pairs: PairsOption = None,
    history: HistoryOption = None,
    out: OutputOption = None,
    overwrite: OverwriteOption = None,
    config: ConfigOption = None,
    settings: SettingsOption = None,
) -> None:
    """Write a predicted rating for each (user, item) pair."""
    _dispatch_command("commands", "execute_predict", locals())


@app.command()
def similar(
    saved_path: SavedModelArgument,
    of: Annotated[str, _define_option("--of", "users|items", "Whether to find similar users or similar items.")],
    items: ItemsOption = None,
    n: ListLengthOption = None,
    candidates: CandidatesOption = None,
    exclude: ExcludeOption = None,
    out: OutputOption = None,
    out_table: OutputTableOption = None,
    overwrite: OverwriteOption = None,
    config: ConfigOption = None,
    settings: SettingsOption = None,
) -> None:
    """Write the nearest neighbors of each user or each item."""
    _dispatch_command("commands", "execute_similar", locals())


@app.command()
def explain(
    saved_path: SavedModelArgument,
    user: Annotated[str, _define_option("--user", "ID", "The user whose scores to explain.")],
    item: Annotated[
        str | None, _define_option("--item", "ID", "The item to explain (default: the user's top-N list).")
    ] = None,
    n: ListLengthOption = None,
    history: HistoryOption = None,
    config: ConfigOption = None,
    settings: SettingsOption = None,
) -> None:
    """Show the contributions to a user's scores."""
    _dispatch_command("commands", "execute_explain", locals())


@app.command()
def serve(
    saved_path: Annotated[
        str, typer.Argument(metavar="MODEL", help="A saved model, or the output directory of `nightly`.")
    ],
    host: Annotated[str, _define_option("--host", "ADDRESS", "The address to bind (default 127.0.0.1).")] = "127.0.0.1",
    port: Annotated[int, _define_option("--port", "PORT", "The port to bind (default 8000).")] = 8000,
    workers: Annotated[int, _define_option("--workers", "N", "The number of processes (default 1).")] = 1,
    access_log: Annotated[bool, _define_option("--access-log", None, "Log each request, without ids.")] = False,
    candidates: CandidatesOption = None,
    exclude: ExcludeOption = None,
    boost: BoostOption = None,
    exclude_users: ExcludeUsersOption = None,
    config: ConfigOption = None,
    settings: SettingsOption = None,
) -> None:
    """Serve online recommendations over HTTP, without Spark.

    --candidates, --exclude, --boost and --exclude-users each replace the model's stored rule of the same name, and are
    reloaded when their files change.
    """
    _dispatch_command("serve", "execute_serve", locals())


@app.command()
def evaluate(
    ratings: RatingsOption = None,
    items: ItemsOption = None,
    user_attributes: UserAttributesOption = None,
    model: Annotated[
        list[str] | None, _define_option("--model", "NAME", "A model to evaluate, or mllib-als. Repeatable.")
    ] = None,
    split: SplitOption = None,
    cut: Annotated[
        str | None, _define_option("--cut", "TIME", "Use the interactions from this time on as the test set.")
    ] = None,
    lists: Annotated[
        list[str] | None,
        _define_option("--lists", "NAME=PATH", "Precomputed recommendations to evaluate too. Repeatable."),
    ] = None,
    folds: Annotated[int | None, _define_option("--folds", "K", "Use K-fold cross-validation.")] = None,
    test: TestOption = None,
    candidates: CandidatesOption = None,
    n: ListLengthOption = None,
    out: OutputOption = None,
    overwrite: OverwriteOption = None,
    config: ConfigOption = None,
    settings: SettingsOption = None,
) -> None:
    """Compare models and baselines on a test set."""
    _dispatch_command("evaluation", "execute_evaluate", locals())


@app.command()
def tune(
    ratings: RatingsOption = None,
    items: ItemsOption = None,
    user_attributes: UserAttributesOption = None,
    model: ModelOption = None,
    split: SplitOption = None,
    test: TestOption = None,
    n: ListLengthOption = None,
    out: OutputOption = None,
    overwrite: OverwriteOption = None,
    config: ConfigOption = None,
    settings: SettingsOption = None,
) -> None:
    """Tune a model's hyperparameters, and write the best as a config file."""
    _dispatch_command("evaluation", "execute_tune", locals())


@app.command()
def report(
    saved_path: Annotated[str, typer.Argument(metavar="DIRECTORY", help="The output of `evaluate`, or a saved model.")],
    items: ItemsOption = None,
    out: OutputOption = None,
    overwrite: OverwriteOption = None,
    config: ConfigOption = None,
    settings: SettingsOption = None,
) -> None:
    """Write an HTML report on an evaluation or a model."""
    _dispatch_command("evaluation", "execute_report", locals())


@app.command()
def nightly(
    step: Annotated[str, typer.Argument(metavar="STEP", help="One of check, evaluate, run, similar or publish.")],
    until: Annotated[
        str, _define_option("--until", "TIME", "The cutoff time of the run. Later interactions are ignored.")
    ],
    run_id: Annotated[str | None, _define_option("--run-id", "ID", "Distinguishes runs with the same --until.")] = None,
    split: SplitOption = None,
    ratings: RatingsOption = None,
    items: ItemsOption = None,
    user_attributes: UserAttributesOption = None,
    boost: BoostOption = None,
    model: ModelOption = None,
    n: ListLengthOption = None,
    candidates: CandidatesOption = None,
    exclude: ExcludeOption = None,
    exclude_users: ExcludeUsersOption = None,
    out: OutputOption = None,
    out_table: OutputTableOption = None,
    config: ConfigOption = None,
    settings: SettingsOption = None,
) -> None:
    """Run one step of the scheduled pipeline, which publishes only results that pass its quality gates."""
    _dispatch_command("nightly", "execute_nightly", locals())


@app.command()
def models(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="The model whose hyperparameters to show.")
    ] = None,
    config: ConfigOption = None,
    settings: SettingsOption = None,
) -> None:
    """List the models, or one model's hyperparameters."""
    _dispatch_command("reference", "execute_models", locals())


@app.command()
def demo(
    shop: Annotated[
        bool,
        _define_option(
            "--shop", None, "Use view, cart and purchase events, for a home page, a product page and a basket."
        ),
    ] = False,
    films: Annotated[bool, _define_option("--films", None, "Use explicit film ratings.")] = False,
    model: ModelOption = None,
    out: Annotated[
        str | None, _define_option("--out", "DIR", "The output directory (default: a temporary one).")
    ] = None,
    overwrite: OverwriteOption = None,
    config: ConfigOption = None,
    settings: SettingsOption = None,
) -> None:
    """Train on a synthetic sales log, and show sample recommendations."""
    _dispatch_command("demo", "execute_demo", locals())


@app.command()
def fetch(
    name: Annotated[
        str, typer.Argument(metavar="[NAME]", help="A MovieLens dataset (default ml-latest-small).")
    ] = "ml-latest-small",
    url: Annotated[
        str | None, _define_option("--url", "URL", "The base URL of a mirror of GroupLens's downloads.")
    ] = None,
    out: OutputOption = None,
    overwrite: OverwriteOption = None,
    config: ConfigOption = None,
    settings: SettingsOption = None,
) -> None:
    """Download a MovieLens dataset from GroupLens, and show its license."""
    _dispatch_command("fetch", "execute_fetch", locals())


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command in `arguments`, by default `sys.argv[1:]`, and return on success.

    Raises:
        SystemExit: With status 2 on invalid input or settings, and 1 if memory or disk space is exhausted.
    """
    # Idle BLAS threads would otherwise busy-wait on the cores that Spark tasks need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "8")
    if arguments is None:  # The process is ours. Collecting the objects of imported libraries would slow a short run.
        gc.set_threshold(GC_THRESHOLD)
        atexit.register(gc.freeze)
    try:
        with use_command_line_syntax():
            app(arguments, prog_name="recsys-spark")
    except SystemExit as exit_request:  # Typer also raises it on success, which Databricks reports as a failure.
        if exit_request.code:
            raise
    except InputError as error:
        print(escape_control_characters(f"Error: {error}"), file=sys.stderr)
        sys.exit(2)
    except MemoryError as error:
        print(f"Error: {error or 'Out of memory.'}", file=sys.stderr)
        sys.exit(1)
    except Exception as error:
        if "No space left on device" not in str(error):
            raise
        print(
            "Error: No space left on device. Free disk space for the output and for Spark's temporary files. Any "
            "previous result is intact.",
            file=sys.stderr,
        )
        sys.exit(1)
