"""Readers, which deliver the rows of files, frames and Spark tables as Arrow batches, unparsed."""
