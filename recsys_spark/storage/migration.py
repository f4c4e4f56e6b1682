"""Migration from format 1. Only the model description is converted, in memory; the data files are read unchanged."""

from dataclasses import replace

import numpy as np

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.storage.state import Description

STATISTICS_FIELDS = ("user_counts", "item_counts", "rater_counts", "popularity", "mean", "item_means", "item_biases")
ITEM_FEATURE_FIELDS = ("catalog", "titles", "categories")


def migrate_format_1(description: Description) -> Description:
    """Return the format 1 `description` of a model, converted to the current format."""
    data = _migrate_fields(description["data"], "data")
    data["user_loads"] = data["user_counts"]
    data["events"] = {"type": "json", "value": None}
    data["stats"] = {"type": "statistics", "fields": {name: data.pop(name) for name in STATISTICS_FIELDS}}
    data["item_features"] = {"type": "item-features", "fields": {name: data.pop(name) for name in ITEM_FEATURE_FIELDS}}
    description = description | {"settings": description["settings"] | {"longest_history": "all"}}
    return description | {
        "newcomers": {"type": "json", "value": None},
        "data": data,
        "fits": {name: _migrate_model(model_entry, name) for name, model_entry in description["fits"].items()},
    }


def recount_user_pairs(data: Dataset) -> Dataset:
    """Return `data` with each user's count of distinct items. Format 1 counted rows, including duplicates."""
    if data.stats.user_counts.sum() == data.pair_count:
        return data
    counts = np.concatenate(data.histories.map(lambda block: block.lengths).collect_values())
    return replace(data, stats=replace(data.stats, user_counts=counts))


def _migrate_model(model_entry: Description, relative_path: str) -> Description:
    state = _migrate_fields(model_entry["state"], relative_path)
    if "plan" in state:
        state["schedule"] = state.pop("plan")
    return model_entry | {"type": "fit", "fields": state}


def _migrate_fields(entries: Description, relative_path: str) -> Description:
    return {name: _migrate_entry(entry, f"{relative_path}/{name}") for name, entry in entries.items()}


def _migrate_entry(entry: Description, relative_path: str) -> Description:
    match entry["type"]:
        case "blocks":
            # The stored side can be wrong if the cluster was resized during training.
            return entry | {
                "folder": relative_path,
                "side": "users" if relative_path.endswith(("histories", "profiles")) else "items",
            }
        case "index" | "array":
            return entry | {"file": f"{relative_path}.parquet"}
        case "catalog" | "labels":
            return entry | {"fields": _migrate_fields(entry["value"], relative_path)}
        case "members":
            return {
                "type": "fits",
                "fields": {
                    name: _migrate_model(model_entry, f"{relative_path}/{name}")
                    for name, model_entry in entry["value"].items()
                },
            }
        case "feedback":
            return entry | {
                "fields": {name: {"type": "json", "value": value} for name, value in entry["value"].items()}
            }
    return entry
