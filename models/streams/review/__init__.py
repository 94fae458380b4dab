"""Choosing the images to label, and what their labels prove."""
