"""Helpers for tests of single requests."""

from recsys_spark import open_model


def save_and_open(model, directory):
    model.save(directory / "model")
    return open_model(directory / "model")


def get_items(rows):
    return [row.item for row in rows]
