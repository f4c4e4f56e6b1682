"""The one parser: functions on Arrow batches, for files, frames, Spark tasks and single requests."""
