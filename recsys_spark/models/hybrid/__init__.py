"""Hybrid models, which combine collaborative filtering with item text."""
