"""Model training by name, and the nightly pipeline: runs, statistics, quality gates and publishing."""
