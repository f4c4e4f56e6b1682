"""Where a job runs: in this process or on a Spark session. A runtime opens paths and tables, and picks the engine."""
