"""From features to the frozen answer: the bundle, its heads, and its statistics of the sources."""
