"""One estimator class per model. Its hyperparameters are declared once, in the model's `Settings`."""

from recsys_spark.api.estimator import Estimator


class Popular(Estimator):
    """The popularity baseline; it predicts ratings from user and item biases."""

    name = "popular"


class UserKNN(Estimator):
    """User-based k-nearest-neighbor collaborative filtering."""

    name = "user-knn"


class ItemKNN(Estimator):
    """Item-based k-nearest-neighbor collaborative filtering."""

    name = "item-knn"


class LearnedSimilarity(Estimator):
    """User-based nearest neighbors with similarities learned by gradient descent."""

    name = "learned-similarity"


class FactorizedSimilarity(Estimator):
    """A low-rank user similarity matrix H = P·Q, learned by gradient descent."""

    name = "factorized-similarity"


class ClusterBayes(Estimator):
    """A Bayesian mixture model of user clusters."""

    name = "cluster-bayes"


class BayesNet(Estimator):
    """A dependency network with one decision tree per item."""

    name = "bayes-net"


class Ease(Estimator):
    """EASE, a linear item-item autoencoder with a closed-form solution."""

    name = "ease"


class Spectral(Estimator):
    """Collaborative filtering by a truncated SVD of the normalized interaction matrix."""

    name = "spectral"


class BuyAgain(Estimator):
    """Repeat-purchase recommendation from the user's own history."""

    name = "buy-again"


class NextItem(Estimator):
    """Sequential recommendation from item-to-item transitions."""

    name = "next-item"


class TfIdf(Estimator):
    """Content-based filtering with TF-IDF user profiles."""

    name = "tfidf"


class NaiveBayes(Estimator):
    """Content-based filtering with one naive Bayes classifier per user."""

    name = "naive-bayes"


class Winnow(Estimator):
    """Content-based filtering with one Winnow classifier per user."""

    name = "winnow"


class Neural(Estimator):
    """Content-based filtering with a neural network."""

    name = "neural"


class KernelRidge(Estimator):
    """Content-based filtering by kernel ridge regression per user."""

    name = "kernel-ridge"


class Embedding(Estimator):
    """Content-based filtering with dense item vectors."""

    name = "embedding"


class EnrichedTfIdf(Estimator):
    """A hybrid: TF-IDF profiles enriched by collaborative filtering."""

    name = "enriched-tfidf"


class ProfileKNN(Estimator):
    """A hybrid: user-based nearest neighbors on content profiles."""

    name = "profile-knn"


class Unified(Estimator):
    """A hybrid: one latent factor model of interactions and item text."""

    name = "unified"


class Blend(Estimator):
    """An ensemble of the chosen member models."""

    name = "blend"


class Auto(Estimator):
    """The default: an ensemble whose members, hyperparameters and ranker are selected on validation data."""

    name = "auto"


ESTIMATORS = {estimator.name: estimator for estimator in Estimator.__subclasses__()}
