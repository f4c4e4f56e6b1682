"""The single models by name. Registering a model here adds it to the CLI, storage and the contract tests."""

from typing import Any

from recsys_spark.models.base import FittedModel
from recsys_spark.models.collaborative.bayes_net import BayesNet
from recsys_spark.models.collaborative.clusters import ClusterBayes
from recsys_spark.models.collaborative.ease import Ease
from recsys_spark.models.collaborative.factorized import FactorizedSimilarity
from recsys_spark.models.collaborative.knn import ItemKNN, UserKNN
from recsys_spark.models.collaborative.learned import LearnedSimilarity
from recsys_spark.models.collaborative.popular import Popular
from recsys_spark.models.collaborative.spectral import Spectral
from recsys_spark.models.content.bayes import NaiveBayes
from recsys_spark.models.content.by_attributes import ByAttributes
from recsys_spark.models.content.category_leaders import CategoryLeaders
from recsys_spark.models.content.embedding import Embedding
from recsys_spark.models.content.kernel_ridge import KernelRidge
from recsys_spark.models.content.neural import Neural
from recsys_spark.models.content.tfidf import TfIdf
from recsys_spark.models.content.winnow import Winnow
from recsys_spark.models.hybrid.enriched import EnrichedTfIdf
from recsys_spark.models.hybrid.profile_knn import ProfileKNN
from recsys_spark.models.hybrid.unified import Unified
from recsys_spark.models.sequential.buy_again import BuyAgain
from recsys_spark.models.sequential.next_item import NextItem

SINGLE_MODELS: dict[str, type[FittedModel[Any]]] = {
    model.name: model
    for model in (
        Popular,
        UserKNN,
        ItemKNN,
        LearnedSimilarity,
        FactorizedSimilarity,
        ClusterBayes,
        BayesNet,
        Ease,
        Spectral,
        BuyAgain,
        NextItem,
        TfIdf,
        NaiveBayes,
        Winnow,
        Neural,
        KernelRidge,
        Embedding,
        EnrichedTfIdf,
        ProfileKNN,
        Unified,
    )
}
# The models that a blend can contain.
MEMBER_MODELS: dict[str, type[FittedModel[Any]]] = SINGLE_MODELS | {
    model.name: model for model in (ByAttributes, CategoryLeaders)
}
