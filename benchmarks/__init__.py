"""Measurements of the product. Each prints the table that docs/benchmarks.md shows."""
