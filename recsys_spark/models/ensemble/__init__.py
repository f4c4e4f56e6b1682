"""The ensemble: candidate generation by several models, feature extraction, and a learned ranker."""
