"""Measuring a model, frozen and adapted."""
