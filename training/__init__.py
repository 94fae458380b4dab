"""Offline work: data sets, training, export and evaluation."""
