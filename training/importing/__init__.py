"""Makes a bundle of a classifier that the user already has."""
