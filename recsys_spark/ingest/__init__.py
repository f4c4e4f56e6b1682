"""Reading input tables: `readers` deliver Arrow batches, `schema` infers a plan, and `parsing` applies it."""
