"""What a server can be told. docs/operations.md says what each means."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from ..models.options import Options
from ..models.runtime import Precision, Speedup, cores
from ..models.stream_settings import DEFAULT_METHOD, MethodName
from .store.database import IN_MEMORY

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class ServerSettings(Options):
    bundle: Path
    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    api_keys: Path | None = None
    no_auth: bool = False

    method: MethodName = DEFAULT_METHOD
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Precision = "auto"
    threads: int = Field(default_factory=cores, ge=1, le=1024)
    cuda_speedup: frozenset[Speedup] = frozenset()

    store: str = "sqlite:///acclimate.db"
    retention_days: Positive = 30
    retention_gb: Positive | None = None

    stream_memory: Positive = 512
    request_memory: Positive = 1024
    max_streams: int | None = Field(default=None, ge=1)
    max_sockets: int = Field(default=512, ge=0)
    max_retrain_all: int = Field(default=2, ge=0)

    log_format: Literal["text", "json"] = "text"
    log_requests: bool = False

    @property
    def in_memory(self) -> bool:
        return self.store.lower() == IN_MEMORY

    @property
    def retention_bytes(self) -> float:
        return 1e9 * (self.retention_gb or (0.2 if self.in_memory else 5))

    @property
    def streams_allowed(self) -> int:
        return self.max_streams or (1000 if self.in_memory else 100_000)
