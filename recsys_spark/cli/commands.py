"""The training and batch serving commands."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from recsys_spark.api.batch import TableModel
from recsys_spark.cli.jobs import create_runtime, open_job
from recsys_spark.cli.options import Options
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.ids import to_id_array
from recsys_spark.dataset.item_wording import ItemDescriber
from recsys_spark.dataset.stored_rules import RULE_PURPOSES
from recsys_spark.errors import SettingError
from recsys_spark.models.registry import DEFAULT_MODEL, get_model_class
from recsys_spark.runtime.base import Runtime
from recsys_spark.serving.explain import Explanation
from recsys_spark.serving.similar import check_side
from recsys_spark.settings import DEFAULT_LIST_LENGTH
from recsys_spark.storage import manifest
from recsys_spark.storage.output import OutputWriter

MAX_CONTRIBUTIONS_SHOWN = 10  # per item, when `explain` shows a whole list


def execute_run(options: Options) -> None:
    """Train a model, and write it with its recommendations and, if `--pairs` is set, its rating predictions.

    Raises:
        SettingError: If `--pairs` is combined with `objective=ranking`.
    """
    _validate_training_options(options)
    if options.get("pairs") and options.config.get_shared_settings().objective == "ranking":
        raise SettingError(
            "--pairs requires a rating model, which objective=ranking does not train. Use objective=both.", "objective"
        )
    with open_job(options, "recommendations") as (runtime, output):
        # Read the pairs before training, so that an error in them is reported early.
        inputs = runtime.read_inputs(
            options.get_present("pairs", "exclude_users"), options.config.get_shared_settings()
        )
        pairs = inputs.get("pairs")
        model = _train_model(runtime, options, output, inputs.get("exclude_users"), options.get_present(*RULE_PURPOSES))

        model_directory = output.directory / "model"
        jobs = [lambda: _write_recommendations(model, {}, options, output), lambda: model.save_into(model_directory)]
        if pairs:
            jobs.append(lambda: output.write_table("predictions", model.predict(pairs)))
        model.bundle.data.engine.run_in_parallel(*jobs)
        manifest.write_manifest(model_directory, model.run_record, output.facts)


def execute_train(options: Options) -> None:
    """Train a model, and save it to `--out`."""
    _validate_training_options(options)
    with open_job(options) as (runtime, output):
        model = _train_model(runtime, options, output, options.get("exclude_users"))
        model.save_into(output.directory)


def execute_recommend(options: Options) -> None:
    """Write a saved model's recommendations to `--out`."""
    with open_job(options, "recommendations") as (runtime, output):
        inputs = options.get_present(
            "users", "history", "candidates", "exclude", "items", "recent", "boost", "user_attributes", "exclude_users"
        )
        _write_recommendations(load_saved_model(runtime, options, output), inputs, options, output)


def execute_audience(options: Options) -> None:
    """Write the top users for each item in `--for` to `--out`."""
    items = options.get_required("for")
    with open_job(options, "audience") as (runtime, output):
        model = load_saved_model(runtime, options, output)
        arguments = options.get_present("n", "users", "exclude", "recent", "exclude_users")
        output.write_table("audience", model.audience(items, **arguments))


def execute_predict(options: Options) -> None:
    """Write a predicted rating for each pair in `--pairs` to `--out`."""
    pairs = options.get_required("pairs")
    with open_job(options) as (runtime, output):
        model = load_saved_model(runtime, options, output)
        output.write_table("predictions", model.predict(pairs, **options.get_present("history")))


def execute_similar(options: Options) -> None:
    """Write the nearest neighbors of each user or item to `--out`."""
    check_side(options.get_required("of"))
    with open_job(options, f"similar {options.get('of')}") as (runtime, output):
        model = load_saved_model(runtime, options, output)
        arguments = options.get_present("of", "n", "candidates", "exclude", "items")
        output.write_table("similar", model.similar(**arguments))


def execute_explain(options: Options) -> str:
    """Return the contributions to the scores of `--user` as text."""
    arguments = options.get_present("user", "item", "n", "history")
    model = load_saved_model(create_runtime(options), options)
    dataset = model.bundle.data
    explanations = [Explanation(*row) for row in model.explain(**arguments).to_numpy()]
    lines = _format_explanations(explanations, dataset, show_all=bool(options.get("item")))
    return "\n".join(lines) or f"User {options.get_required('user')} has seen every item."


def _format_explanations(explanations: list[Explanation], dataset: Dataset, show_all: bool) -> Iterator[str]:
    """Yield a header line for each item and a line for each contribution. Unless `show_all`, sum up the tail."""
    for (item, score, source), item_explanations in groupby(explanations, key=lambda explanation: explanation[:3]):
        yield f"item {item}: score {score:.4f} ({source}){_format_title_suffix(dataset, item)}"
        contributions = list(item_explanations)
        shown_count = len(contributions) if show_all else MAX_CONTRIBUTIONS_SHOWN
        for contribution in contributions[:shown_count]:
            yield _format_contribution(contribution, dataset)
        if omitted := contributions[shown_count:]:
            omitted_share = sum(contribution.share for contribution in omitted)
            yield f"  {omitted_share:+10.4f}  {len(omitted)} more"


def _format_contribution(contribution: Explanation, dataset: Dataset) -> str:
    reason = "" if contribution.reason is None else contribution.reason
    line = f"  {contribution.share:+10.4f}  {contribution.kind} {reason}"
    if contribution.via:
        line += f"  (in history items {', '.join(map(str, contribution.via))})"
    if contribution.kind == "item":
        line += _format_title_suffix(dataset, contribution.reason)
    return line.rstrip()


def _format_title_suffix(dataset: Dataset, item_id: Any) -> str:
    item_index = int(dataset.items.find_indices(to_id_array([item_id]))[0])
    features = dataset.item_features
    if item_index < 0 or not (features.titles or features.columns.names):
        return ""
    return f"  {ItemDescriber.from_dataset(dataset).describe_item(item_index)}"


def _write_recommendations(model: TableModel, inputs: dict[str, Any], options: Options, output: OutputWriter) -> None:
    tables = model.results(options.get("n", DEFAULT_LIST_LENGTH), **inputs)
    model.bundle.data.engine.map_in_parallel(lambda name: output.write_table(name, tables[name]), tables)


def _validate_training_options(options: Options) -> None:
    model_class = get_model_class(options.get("model", DEFAULT_MODEL))
    options.config.validate_for_models([model_class.name])
    options.get_required("ratings")


def _train_model(
    runtime: Runtime, options: Options, output: OutputWriter, exclude_users: Any, rules: dict[str, str] | None = None
) -> TableModel:
    """Train `--model`, and record its description in the manifest of `output`."""
    model = TableModel.train(
        runtime,
        options.get("model", DEFAULT_MODEL),
        options.config,
        options.get_required("ratings"),
        options.get("items"),
        options.get("user_attributes"),
        exclude_users=exclude_users,
        rules=rules,
    )
    output.facts = model.describe()
    return model


def load_saved_model(runtime: Runtime, options: Options, output: OutputWriter | None = None) -> TableModel:
    """Load the model that the command's argument names. Record its description in the manifest of `output`, if any."""
    model = TableModel.open(runtime, options.get_required("saved_path"), options.config)
    if output:
        output.facts = model.describe()
    return model
