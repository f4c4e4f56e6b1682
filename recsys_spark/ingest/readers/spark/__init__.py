"""The Spark reader: Spark scans files and tables, and its tasks hand Arrow batches to the parser."""
