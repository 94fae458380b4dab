"""Talks to a running server. It needs only what the light install has, which is not even NumPy."""

from .client import Client

__all__ = ["Client"]
