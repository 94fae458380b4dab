"""Which bundle each model serves, and the folder that keeps them."""
