"""What the tests' processes would each take seconds to import."""

import gc
from importlib import import_module

for module in (
    "acclimate.cli.main",
    "acclimate.cli.predict",
    "acclimate.service.server",
    "acclimate.training.train",
    "alembic.command",
    "onnxscript",
    "psycopg",
    "torch._dynamo",
):
    import_module(module)
gc.freeze()
