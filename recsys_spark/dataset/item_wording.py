"""Items in words, for reports and explanations."""

from __future__ import annotations

from dataclasses import dataclass

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.ids import Index, format_ids
from recsys_spark.dataset.items import ItemFeatures

MAX_DESCRIBED_COLUMNS = 3


@dataclass(frozen=True)
class ItemDescriber:
    """Tasks receive it, so it holds no `Blocks`."""

    items: Index
    features: ItemFeatures

    @classmethod
    def from_dataset(cls, data: Dataset) -> ItemDescriber:
        features = data.item_features
        return cls(
            data.items, ItemFeatures(titles=features.titles, categories=features.categories, columns=features.columns)
        )

    def describe_item(self, item_index: int) -> str:
        """Return the item's title, or else a phrase such as "item 7 (brand bosch, price 20)"."""
        features = self.features
        if features.titles and (title := features.titles.get_label(item_index)) is not None:
            return str(title)
        values = features.columns.get_values(item_index)
        if not values and features.categories and (category := features.categories.get_label(item_index)):
            values = {"category": category}
        codes = [name for name, value in values.items() if isinstance(value, str) and value.isdigit()]
        names = [*(name for name in values if name not in codes), *codes][:MAX_DESCRIBED_COLUMNS]
        phrases = [f"{name} {values[name]:{'' if isinstance(values[name], str) else '.7g'}}" for name in names]
        item_id = format_ids(self.items.ids[item_index : item_index + 1])[0].as_py()
        return f"item {item_id} ({', '.join(phrases)})" if phrases else f"item {item_id}"
