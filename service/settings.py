"""What a server can be told."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from ..models.options import Options
from ..models.stream_settings import DEFAULT_METHOD, MethodName


class ServerSettings(Options):
    bundle: Path
    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    store: str = "sqlite:///acclimate.db"
    method: MethodName = DEFAULT_METHOD
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "fp32", "int8"] = "auto"
    stream_memory: float = Field(default=512, gt=0, allow_inf_nan=False)
    """Megabytes of stream state to keep in memory."""
    max_retrain_all: int = Field(default=2, ge=0)
