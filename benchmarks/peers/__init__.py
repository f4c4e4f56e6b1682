"""The usual ways of doing the same jobs. Each runs as `python -m benchmarks.peers.NAME INPUT... OUT`."""
