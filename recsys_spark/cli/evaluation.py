"""The offline evaluation commands: evaluate, tune and report."""

import json
from typing import Any

import pandas as pd
import pyarrow as pa
import tomli_w

from recsys_spark import run_log
from recsys_spark.cli.commands import load_saved_model
from recsys_spark.cli.jobs import open_job
from recsys_spark.cli.options import Options
from recsys_spark.engine import parquet
from recsys_spark.errors import import_optional
from recsys_spark.evaluation import evaluate as evaluation
from recsys_spark.evaluation import tune as tuning
from recsys_spark.evaluation.report import METRIC_LABELS, render_report
from recsys_spark.evaluation.report_data import collect_report_data
from recsys_spark.evaluation.significance import compute_ndcg_errors
from recsys_spark.models.registry import DEFAULT_MODEL
from recsys_spark.storage import manifest

REPORT_DATA_FILE = "portrait.json"
SEGMENT_LABELS = {"repeats repeat": "nDCG, repeats", "repeats new": "nDCG, new items", "users new": "nDCG, new users"}


def execute_evaluate(options: Options, write_report_data: bool = True) -> str:
    """Evaluate each `--model` and the baselines, write the metrics to `--out`, and return them as a text table.

    Args:
        options: The command's flags and settings.
        write_report_data: Whether to also write the data that `report` needs.
    """
    model_flag = options.get("model", DEFAULT_MODEL)
    model_names = [model_flag] if isinstance(model_flag, str) else list(model_flag)
    experiment = _create_experiment(options)
    experiment.validate_arguments(model_names)
    with open_job(options) as (runtime, output):
        comparison = evaluation.evaluate(runtime, model_names, experiment)
        metrics = comparison.table
        parquet.write_table(output.directory / "metrics", [pa.Table.from_pandas(metrics, preserve_index=False)])
        if comparison.report_bundle and write_report_data:
            report_data = collect_report_data(comparison.report_bundle, comparison.report_split)
            (output.directory / REPORT_DATA_FILE).write(json.dumps(report_data).encode())
        output.facts = {
            "n": experiment.n,
            "settings": comparison.settings.model_dump(mode="json"),
            "metrics": evaluation.summarize_metrics(metrics),
            "ndcg_standard_errors": compute_ndcg_errors(comparison.sums),
            "verdict": comparison.verdict,
            "structure": comparison.structure,
        }
    header = f"Split: {comparison.split}; top-{experiment.n} lists; 95% confidence intervals"
    return f"{header}\n\n{_format_metrics_table(metrics)}\n\n{comparison.verdict}"


def execute_tune(options: Options) -> str:
    """Search the hyperparameters of `--model`, write all trials and the best config to `--out`, and return the best."""
    model_name = options.get("model", DEFAULT_MODEL)
    experiment = _create_experiment(options)
    experiment.validate_arguments([model_name])
    tuning.get_search_ranges(model_name, options.config)  # Validates the search space before the inputs are read.
    with open_job(options) as (runtime, output):
        best_settings, trials = tuning.tune(runtime, model_name, experiment)
        best_toml = tomli_w.dumps(best_settings)
        (output.directory / "best.toml").write(best_toml.encode())
        trial_rows = [trial | {"settings": json.dumps(trial["settings"])} for trial in trials]
        parquet.write_table(output.directory / "trials", [pa.Table.from_pylist(trial_rows)])
    return f"{best_toml}\nTrain with --config {options.get_required('out')}/best.toml"


def execute_report(options: Options) -> str:
    """Write an HTML report on an evaluation or a saved model to `--out`, and return a line with its path."""
    for module_name in ("jinja2", "matplotlib"):
        import_optional(module_name, "report")
    with open_job(options) as (runtime, output), run_log.log_stage("Make the report"):
        source = runtime.open_path(options.get_required("saved_path"))
        source_manifest: dict[str, Any] | None = manifest.read_manifest(source)
        if source_manifest and REPORT_DATA_FILE in source_manifest["files"]:
            manifest.verify_files(source, source_manifest)
            metrics = parquet.read_table(source / "metrics").to_pylist()
            report_data = json.loads((source / REPORT_DATA_FILE).read())
            html = render_report(report_data, source_manifest, metrics)
        else:
            model = load_saved_model(runtime, options).with_items(options.get("items"))
            html = model.report(source_manifest)
        (output.directory / "report.html").write(html.encode())
    return f"Open {options.get_required('out')}/report.html"


def _format_metrics_table(metrics: pd.DataFrame) -> str:
    """Format the overall metrics and the nDCG of the main segments, with one column per model."""
    segment_rows = metrics[metrics["by"].isin(["repeats", "users"]) & (metrics["metric"] == "ndcg")]
    segment_rows = segment_rows.assign(metric=segment_rows["by"] + " " + segment_rows["group"])
    rows = pd.concat([metrics[metrics["by"] == "all"], segment_rows])

    half_widths = (rows["high"] - rows["low"]) / 2
    margins = half_widths.map(lambda half_width: f" ±{half_width:.4f}" if half_width else "")
    cells = rows.assign(text=rows["value"].map("{:.4f}".format) + margins)

    labels = METRIC_LABELS | SEGMENT_LABELS
    table = cells.pivot(index="metric", columns="model", values="text")
    metric_order = [metric for metric in labels if metric in table.index]
    table = table.reindex(index=metric_order, columns=rows["model"].unique())
    return str(table.rename(index=labels).rename_axis(index=None, columns=None).fillna("").to_string())


def _create_experiment(options: Options) -> evaluation.Experiment:
    arguments = options.get_present(
        "items", "split", "folds", "test", "candidates", "n", "cut", "user_attributes", "exclude_users"
    )
    ratings = options.get_required("ratings")
    return evaluation.Experiment(options.config, ratings, lists=options.named_lists, **arguments)
