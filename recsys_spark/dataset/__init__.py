"""The data that all models share: ids, events, histories, statistics, item features and user batches."""
