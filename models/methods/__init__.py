"""The ways in which a stream learns."""
