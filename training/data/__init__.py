"""Listing, splitting and reading labelled images."""
