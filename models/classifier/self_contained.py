"""Refuses a bundle that would make a library read another file, or fetch something."""

import re
from collections.abc import Iterator

from ..errors import AcclimateError
from .bundle import Bundle

# An ONNX tensor names its external file under the key "location". Before that stands the last byte of its length.
_EXTERNAL = re.compile(rb"[\x00\x08]location")
_PLAIN_NAME = re.compile(r"[\w./ -]*")  # timm reads "hf-hub:" and "local-dir:" as places
# The settings by which a configuration of transformers names another model, a kernel or a file.
_REACHING = re.compile(r"backbone|architecture|model_args|auto_map|.*(pretrained_b|implementation|quantization).*")


def check_self_contained(bundle: Bundle) -> None:
    faults = [f"its configuration sets {name}" for name in _reaching(bundle.manifest.backbone_config)]
    if not (bundle.manifest.backbone_config or _PLAIN_NAME.fullmatch(bundle.manifest.backbone)):
        faults.append("its backbone's name is an address")
    if any(_EXTERNAL.search(graph) for graph in bundle.graphs.values()):
        faults.append("its encoder keeps weights in another file")
    if faults:
        raise AcclimateError(
            f"A deployed bundle must hold all that it needs, but {faults[0]}. If you trust it, put it in the "
            "server's --models folder."
        )


def _reaching(config: object) -> Iterator[str]:
    if isinstance(config, dict):
        for name, value in config.items():
            if value and _REACHING.fullmatch(name):
                yield name
            yield from _reaching(value)
