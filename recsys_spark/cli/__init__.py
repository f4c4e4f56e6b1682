"""The command-line interface: flags, config files and progress. No other package creates a Spark session."""
