"""The Spark engine, and all other code that uses Spark's private APIs."""
