"""The names of the saved format. They are fixed, whatever the classes and their fields are called.

Also fixed are the keys of `Block` values (such as "weight" and "time"), and the ranker's feature and term names.
"""

from dataclasses import fields
from typing import Any

from recsys_spark.dataset.activity import ItemActivity
from recsys_spark.dataset.attributes import Attributes
from recsys_spark.dataset.catalog_columns import CatalogColumns
from recsys_spark.dataset.corpus import TextCorpus
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.feedback.schema import Feedback
from recsys_spark.dataset.input_format import InputFormat, TimeFormat
from recsys_spark.dataset.items import ItemFeatures
from recsys_spark.dataset.labels import Labels
from recsys_spark.dataset.statistics import Statistics
from recsys_spark.dataset.stored_rules import StoredRule
from recsys_spark.kernels.trees import Forest
from recsys_spark.models.algorithm import ProfileAlgorithm
from recsys_spark.models.collaborative.bayes_net import BayesNet
from recsys_spark.models.collaborative.clusters import ClusterBayes
from recsys_spark.models.collaborative.ease import Ease
from recsys_spark.models.collaborative.factorized import FactorizedSimilarity
from recsys_spark.models.collaborative.knn import ItemKNN
from recsys_spark.models.collaborative.learned import LearnedSimilarity
from recsys_spark.models.collaborative.spectral import Spectral
from recsys_spark.models.content.base import ContentModel
from recsys_spark.models.content.bayes import NaiveBayes
from recsys_spark.models.content.by_attributes import ByAttributes
from recsys_spark.models.content.embedding import Embedding
from recsys_spark.models.content.kernel_ridge import KernelRidge
from recsys_spark.models.content.neural import Neural
from recsys_spark.models.content.winnow import Winnow
from recsys_spark.models.ensemble.blend import Blend
from recsys_spark.models.hybrid.unified import Unified
from recsys_spark.models.sequential.next_item import NextItem

# For each stored type name, its class.
RECORD_TYPES: dict[str, type] = {
    "feedback": Feedback,
    "statistics": Statistics,
    "item-features": ItemFeatures,
    "catalog": TextCorpus,
    "labels": Labels,
    "catalog-columns": CatalogColumns,
    "activity": ItemActivity,
    "forest": Forest,
    "attributes": Attributes,
    "input-format": InputFormat,
    "time-format": TimeFormat,
}

# For each class, the stored name of each field that it declares, and that field. To rename a field, change the value.
STORED_FIELDS: dict[type, dict[str, str]] = {
    Dataset: {
        "users": "users",
        "items": "items",
        "feedback": "feedback",
        "events": "events",
        "histories": "histories",
        "stats": "stats",
        "item_features": "item_features",
        "user_loads": "user_entry_counts",
        "item_loads": "item_entry_counts",
        "user_attributes": "user_attributes",
        "input_format": "input_format",
    },
    InputFormat: {
        "columns": "columns",
        "catalog_column": "catalog_column",
        "guest_ids": "guest_ids",
        "time_format": "time_format",
    },
    TimeFormat: {
        "counter": "counter",
        "origin": "origin",
        "step": "step",
        "date_order": "date_order",
        "time_zone": "time_zone",
    },
    Feedback: {
        "kind": "kind",
        "rated": "has_ratings",
        "low": "low",
        "high": "high",
        "events": "event_weights",
        "latest": "reference_time",
        "half_life": "half_life",
        "two_levels": "is_binary_scale",
        "quantities": "has_quantities",
        "reversals": "reversals",
    },
    Statistics: {
        "user_counts": "user_counts",
        "item_counts": "item_counts",
        "rater_counts": "rater_counts",
        "popularity": "popularity",
        "mean": "mean",
        "item_means": "item_means",
        "item_biases": "item_biases",
    },
    ItemFeatures: {
        "catalog": "corpus",
        "titles": "titles",
        "categories": "categories",
        "attributes": "attributes",
        "vectors": "vectors",
        "vector_columns": "vector_columns",
        "columns": "columns",
    },
    CatalogColumns: {"names": "names", "columns": "columns", "taxonomy": "taxonomy", "price_column": "price_column"},
    TextCorpus: {
        "plan": "plan",
        "terms": "terms",
        "words": "words",
        "frequencies": "document_frequencies",
        "documents": "document_count",
        "counts": "counts",
    },
    Labels: {"names": "names", "codes": "codes"},
    ItemActivity: {
        "now": "reference_time",
        "half_lives": "half_lives",
        "users": "user_counts",
        "visits": "visit_counts",
        "interest": "total_weights",
        "faded": "decayed_weights",
        "by_type": "event_type_counts",
        "first": "first_times",
        "last": "last_times",
    },
    Forest: {"names": "feature_names", "features": "split_features", "thresholds": "thresholds", "values": "values"},
    Attributes: {"numbers": "numbers", "categories": "categories", "values": "values"},
    StoredRule: {
        "items": "items",
        "factors": "factors",
        "users": "users",
        "pair_counts": "pair_counts",
        "pairs": "pairs",
    },
    ProfileAlgorithm: {"profiles": "profiles"},
    ItemKNN: {"neighbors": "neighbors"},
    LearnedSimilarity: {"schedule": "schedule"},
    FactorizedSimilarity: {
        "profiles": "profiles",
        "summaries": "summaries",
        "seeds": "initial_item_factors",
        "size": "parameter_scale",
        "rotation": "rotation",
        "penalty": "penalty",
        "unit": "target_scale",
        "confidence_scale": "confidence_scale",
    },
    ClusterBayes: {"chances": "probabilities", "sizes": "class_sizes", "values": "level_values"},
    BayesNet: {"effects": "effects"},
    Ease: {"weights": "weights"},
    Spectral: {"vectors": "vectors", "input_power": "input_power", "output_power": "output_power"},
    NextItem: {"transitions": "transitions"},
    ContentModel: {"gain": "gain"},
    NaiveBayes: {"catalog": "mean_item_vector"},
    Winnow: {"pool": "negative_pool"},
    Neural: {"inputs": "term_indices", "weights": "weights", "bias": "bias", "inverse": "inverse"},
    KernelRidge: {"weights": "weights"},
    Embedding: {"inverse": "inverse"},
    Unified: {"inputs": "term_indices", "term_vectors": "term_vectors"},
    ByAttributes: {"columns": "columns", "shares": "level_shares", "lifts": "lifts", "trend": "base_popularity"},
    Blend: {
        "members": "members",
        "weights": "weights",
        "half_life": "half_life",
        "trend": "trend",
        "activity": "activity",
        "forest": "forest",
        "validated": "validation_summary",
    },
}

# Fields that belong to a run, and are not saved.
TRANSIENT_FIELDS = frozenset({"task", "settings", "partitioning", "guest_events", "split_depth", "serving_time"})


def get_stored_fields(record_class: type[Any]) -> dict[str, str]:
    """Return the field of `record_class` for each stored name. A user's own model is saved under its field names."""
    stored_names = {
        field_name: stored_name
        for base in record_class.__mro__
        for stored_name, field_name in STORED_FIELDS.get(base, {}).items()
    }
    field_names = [field.name for field in fields(record_class) if field.name not in TRANSIENT_FIELDS]
    return {stored_names.get(name, name): name for name in field_names}
