"""The network that turns pixels into features, in torch."""

from typing import Self

import timm
import torch
from torch import Tensor, nn

from .arrays import Tensors
from .errors import AcclimateError, unknown
from .images import Preprocessing


class Encoder(nn.Module):
    """uint8 [N, height, width, 3] to float [N, D]. It normalises inside, so batches stay small."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.backbone = backbone
        self.preprocessing = preprocessing
        self.register_buffer("mean", 255 * torch.tensor(preprocessing.mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(preprocessing.std).view(3, 1, 1), persistent=False)
        self.eval()

    @classmethod
    def new(cls, name: str, size: tuple[int, int] | None) -> Self:
        """A backbone to train, with its published weights, normalisation and, unless given, size."""
        if name == "conv4":
            height, width = size or (28, 28)
            mean = std = (0.5, 0.5, 0.5)
        else:
            published = _published_config(name)
            height, width = size or published.input_size[1:]
            mean, std = published.mean, published.std
        preprocessing = Preprocessing(height=height, width=width, mean=mean, std=std)
        try:
            return cls(_backbone(name, preprocessing, pretrained=True), preprocessing)
        except (OSError, RuntimeError) as error:
            raise AcclimateError(
                f"Cannot get the pretrained weights of {name!r} ({str(error).strip().splitlines()[0]}). "
                "Check the network, or choose another backbone."
            ) from error

    @classmethod
    def from_tensors(cls, name: str, preprocessing: Preprocessing, tensors: Tensors) -> Self:
        encoder = cls(_backbone(name, preprocessing, pretrained=False), preprocessing)
        encoder.load_tensors(tensors)
        return encoder

    def tensors(self) -> Tensors:
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}

    def load_tensors(self, tensors: Tensors) -> None:
        self.load_state_dict({name: torch.tensor(tensor) for name, tensor in tensors.items()})

    @property
    def device(self) -> torch.device:
        return self.mean.device

    def place(self, device: str) -> Self:
        """Moves to the device, channels last: the order that the pixels come in, and the faster one."""
        return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, pixels: Tensor) -> Tensor:
        return self.backbone((pixels.permute(0, 3, 1, 2).float() - self.mean) / self.std)


def _published_config(name: str) -> "timm.models.PretrainedCfg":
    if not timm.is_model(name):
        raise unknown("backbone", name, ["conv4", *timm.list_models()])
    try:
        return timm.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError:
        raise unknown("backbone", name, timm.list_pretrained(name.split(".")[0] + ".*")) from None


def _backbone(name: str, preprocessing: Preprocessing, pretrained: bool) -> nn.Module:
    if name == "conv4":
        return _conv4()
    size = (preprocessing.height, preprocessing.width)
    sized = {"img_size": size} if _published_config(name).fixed_input_size else {}
    return timm.create_model(name, pretrained=pretrained, num_classes=0, **sized)


def _conv4() -> nn.Module:
    """DomainBed's small network for digits."""
    layers: list[nn.Module] = []
    for inputs, outputs, stride in [(3, 64, 1), (64, 128, 2), (128, 128, 1), (128, 128, 1)]:
        layers += [nn.Conv2d(inputs, outputs, 3, stride, padding=1), nn.ReLU(), nn.GroupNorm(8, outputs)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
