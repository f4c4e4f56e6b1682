"""The most-popular baseline. It returns no evidence, so that serving applies its popularity fallback to every user."""

import numpy as np

from recsys_spark.engine.blocks import Blocks
from recsys_spark.kernels.block import Block
from recsys_spark.kernels.mask import Mask
from recsys_spark.models.base import FittedModel, ScoringContext
from recsys_spark.settings import ModelSettings


class PopularSettings(ModelSettings):
    shares_model_across_objectives = True


class Popular(FittedModel[PopularSettings]):
    """Most-popular baseline; predicts ratings from user and item biases."""

    name = "popular"
    Settings = PopularSettings
    fallback_source = "popular"

    def retrieve_top_k(self, context: ScoringContext, k: int, masks: Blocks[Mask]) -> Blocks[Block]:
        return context.users.histories.map(lambda block: Block.of_rows(block.rows).to_vectors(np.empty(0)))

    def score_pairs(self, context: ScoringContext, pairs: Blocks[Block]) -> Blocks[Block]:
        def set_missing_scores(block: Block) -> Block:
            scores = np.full(len(block.cols), np.nan, np.float32)
            return block.with_entry_values(**block.entry_values | {"value": scores})

        return pairs.map(set_missing_scores)
