"""Collaborative filtering models, which learn from user-item interactions."""
