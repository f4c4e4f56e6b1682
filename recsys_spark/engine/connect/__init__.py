"""The engine for Spark Connect. It needs no cache, checkpoint or session setting: blocks are files."""
