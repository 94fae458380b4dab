"""Fitting an encoder and its heads."""
