"""The networks inside an encoder. Each takes normalised images [N, 3, height, width] to features [N, D]."""

import inspect
from typing import Any

import timm
from torch import Tensor, nn

from ..errors import needs, unknown

Config = dict[str, Any]


def conv4() -> nn.Module:
    """DomainBed's small network for digits."""
    layers: list[nn.Module] = []
    for inputs, outputs, stride in [(3, 64, 1), (64, 128, 2), (128, 128, 1), (128, 128, 1)]:
        layers += [nn.Conv2d(inputs, outputs, 3, stride, padding=1), nn.ReLU(), nn.GroupNorm(8, outputs)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def timm_config(name: str) -> "timm.models.PretrainedCfg":
    if not timm.is_model(name):
        raise unknown("backbone", name, ["conv4", *timm.list_models()])
    try:
        return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError:
        raise unknown("backbone", name, timm.list_pretrained(name.split(".")[0] + ".*")) from None


def timm_backbone(name: str, size: tuple[int, int], pretrained: bool = False) -> nn.Module:
    sized = {"img_size": size} if timm_config(name).fixed_input_size else {}
    return timm.create_model(name, pretrained=pretrained, num_classes=0, **sized)


def transformers_library() -> Any:
    with needs("This backbone", "'.[transformers]'"):
        import transformers
    transformers.logging.set_verbosity_error()  # it warns of the classifier that we leave out on purpose
    return transformers


class TransformersBackbone(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        if model.config.model_type in ("vit", "deit"):
            model.pooler = None  # their classifiers read the class token, and leave this layer untrained
        self.model = model
        resizes = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if resizes else {}

    @classmethod
    def from_config(cls, config: Config) -> "TransformersBackbone":
        library = transformers_library()
        return cls(library.AutoModel.from_config(library.AutoConfig.for_model(**config)).float())

    def config(self) -> Config:
        """All that rebuilds it with no network."""
        unneeded = ("id2label", "label2id", "_name_or_path", "transformers_version")
        return {name: value for name, value in self.model.config.to_dict().items() if name not in unneeded}

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.model(pixel_values=images, **self._options)
        pooled = getattr(outputs, "pooler_output", None)
        return outputs.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)


def untrained(name: str, config: Config | None, size: tuple[int, int]) -> nn.Module:
    if config:
        return TransformersBackbone.from_config(config)
    return conv4() if name == "conv4" else timm_backbone(name, size)
