"""Talks to a running server. It imports neither torch nor onnxruntime."""

from .client import Client

__all__ = ["Client"]
