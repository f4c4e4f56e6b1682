"""The report as one self-contained HTML page. The template escapes all text, and charts are embedded images."""

from __future__ import annotations

import base64
import io
from importlib.resources import files
from typing import Any

from recsys_spark.errors import import_optional
from recsys_spark.evaluation.metrics import HISTORY_GROUPS, POPULARITY_GROUPS, REPEAT_GROUPS

CHART_COLOR = "#2b6cb0"
METRIC_LABELS = {
    "ndcg": "nDCG",
    "precision": "Precision",
    "recall": "Recall",
    "map": "MAP",
    "mrr": "MRR",
    "hit_rate": "Hit rate",
    "rmse": "RMSE",
    "mae": "MAE",
    "coverage": "Coverage",
    "novelty": "Novelty",
    "fallback_share": "Fallback",
}
BREAKDOWNS = (
    ("history", "ndcg", HISTORY_GROUPS, "length of history"),
    ("history", "rmse", HISTORY_GROUPS, "length of history"),
    ("users", "ndcg", ["new"], "users who have no history"),
    ("repeats", "ndcg", REPEAT_GROUPS, "whether the user had the item before"),
    ("popularity", "recall", POPULARITY_GROUPS, "item popularity"),
)


def render_report(report_data: dict[str, Any], manifest: dict[str, Any], metrics: list[dict[str, Any]]) -> str:
    """Return the report as HTML. Raise InputError if the extra `report` is not installed.

    Args:
        report_data: The result of `collect_report_data`.
        manifest: The manifest of the model or evaluation.
        metrics: The rows of an evaluation's metrics table; empty in a report on a single model.
    """
    jinja = import_optional("jinja2", "report")
    rows_by_key = {(row["model"], row["by"], row["group"], row["metric"]): row for row in metrics}
    models = list(dict.fromkeys(row["model"] for row in metrics))
    metric_labels = {
        name: label for name, label in METRIC_LABELS.items() if any(row["metric"] == name for row in metrics)
    }
    curves = {
        name: curve
        for name, curve in manifest.get("training", {}).items()
        if len(curve.get("validation_loss") or curve["final_loss"]) > 1
    }
    template = jinja.Template(files(__package__).joinpath("report.html").read_text("utf-8"), autoescape=True)
    return template.render(
        **report_data,
        manifest=manifest,
        models=models,
        metric_labels=metric_labels,
        rows_by_key=rows_by_key,
        breakdowns=[breakdown for breakdown in BREAKDOWNS if any(key[1::2] == breakdown[:2] for key in rows_by_key)],
        shape_charts=[
            _plot_histogram(report_data["history_lengths"], "Items in a history", "Users"),
            _plot_histogram(report_data["item_raters"], "Users of an item", "Items"),
        ],
        comparisons=[
            _plot_intervals(
                [rows_by_key[key] for model in models if (key := (model, "all", "all", name)) in rows_by_key]
            )
            for name in ("ndcg", "rmse")
            if name in metric_labels
        ],
        curves=[_plot_loss_curve(name, curve) for name, curve in curves.items()],
    )


def _plot_histogram(counts: list[int], x_label: str, y_label: str) -> dict[str, str]:
    axes = _create_axes(f"{y_label} by {x_label.lower()}")
    axes.bar([f"{2**power:,}" for power in range(len(counts))], counts, color=CHART_COLOR)
    axes.set(xlabel=f"{x_label}, from", ylabel=y_label)
    axes.tick_params("x", labelrotation=45)
    return _encode_chart(axes)


def _plot_intervals(rows: list[dict[str, Any]]) -> dict[str, str]:
    metric = rows[0]["metric"]
    rows = rows[::-1]
    axes = _create_axes(f"{METRIC_LABELS[metric]}, {'lower' if metric == 'rmse' else 'higher'} is better")
    error_bars = [[row["value"] - row["low"] for row in rows], [row["high"] - row["value"] for row in rows]]
    axes.errorbar(
        [row["value"] for row in rows],
        [row["model"] for row in rows],
        xerr=error_bars,
        fmt="o",
        color=CHART_COLOR,
        capsize=4,
    )
    axes.set_ylim(-1, len(rows))
    axes.figure.set_figheight(max(3, len(rows) / 4))
    return _encode_chart(axes)


def _plot_loss_curve(name: str, curve: dict[str, Any]) -> dict[str, str]:
    axes = _create_axes(name)
    has_validation_loss = "validation_loss" in curve
    axes.plot(curve["validation_loss" if has_validation_loss else "final_loss"], color=CHART_COLOR)
    if has_validation_loss:
        axes.axvline(curve["best_step"], color="gray", linestyle=":")
    axes.set(xlabel="Step", ylabel="Validation loss" if has_validation_loss else "Training loss")
    return _encode_chart(axes)


def _create_axes(title: str) -> Any:
    axes = import_optional("matplotlib.figure", "report").Figure(figsize=(4.8, 3), layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(title, loc="left", fontsize=11)
    return axes


def _encode_chart(axes: Any) -> dict[str, str]:
    svg_buffer = io.BytesIO()
    axes.figure.savefig(svg_buffer, format="svg")
    return {"title": axes.get_title("left"), "data": base64.b64encode(svg_buffer.getvalue()).decode()}
