"""Online work: the engine, its store, its metrics and its protocols."""
