"""Partitioned blocks and their operations, with two engines: Spark and in-memory."""
