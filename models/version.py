"""Of both distributions, whose names differ."""

VERSION = "0.2.0"
