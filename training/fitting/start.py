"""The encoder that a run starts from: published, the user's own, or new."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import nn

from ...models.encoders.backbones import TransformersBackbone, conv4, timm_backbone, timm_config, transformers_library
from ...models.encoders.encoder import Encoder
from ...models.errors import AcclimateError
from ...models.images.preprocessing import Preprocessing
from ..settings import TrainingSettings
from .probe import Linear
from .weights import head_of, load_into, read_state, resnet_of

RELATIVE_RATE = 2e-3  # of the size of pretrained weights, which differs tenfold between recipes


@dataclass(frozen=True)
class Start:
    encoder: Encoder
    head: Linear | None  # with `keep_head`
    settings: TrainingSettings  # with no default left open


def start(settings: TrainingSettings) -> Start:
    torch.manual_seed(settings.seed)
    if settings.backbone:
        settings = settings.model_copy(update={"backbone": settings.backbone.removeprefix("timm/")})
    file = settings.weights
    if "/" in settings.backbone if settings.backbone else file and (file / "preprocessor_config.json").is_file():
        settings = settings.with_defaults(backbone=file and file.resolve().name).completed()
        encoder = _from_transformers(settings)
        return Start(encoder, None, _with_rate(settings, encoder))

    if file and file.is_dir():  # as timm's models are downloaded
        file /= "model.safetensors"
    state = read_state(file) if file else {}
    if file and not settings.backbone:
        settings = settings.with_defaults(backbone=resnet_of(state, file))
    settings = settings.completed()
    encoder = _from_timm(settings) if settings.backbone != "conv4" else _encoder(conv4(), (28, 28), 0.5, 0.5, settings)
    classifier = load_into(encoder.backbone, state, file) if file else {}
    head = head_of(classifier, encoder.width) if settings.keep_head else None
    return Start(encoder, head, _with_rate(settings, encoder))


def _with_rate(settings: TrainingSettings, encoder: Encoder) -> TrainingSettings:
    return settings.with_defaults(learning_rate=float(f"{RELATIVE_RATE * encoder.weight_size():.1g}"))


def _from_timm(settings: TrainingSettings) -> Encoder:
    assert settings.backbone is not None
    published = timm_config(settings.backbone)
    size = settings.image_size or published.input_size[1:]
    try:
        backbone = timm_backbone(settings.backbone, size, pretrained=not settings.weights)
    except (OSError, RuntimeError) as error:
        raise _unobtainable(settings.backbone, error) from error
    return _encoder(backbone, size, published.mean, published.std, settings)


def _from_transformers(settings: TrainingSettings) -> Encoder:
    if settings.keep_head:
        raise AcclimateError("--keep-head takes a timm or torchvision model. Pass --freeze-encoder, to fit a new head.")
    library, file = transformers_library(), settings.weights
    if file and not file.exists():
        raise AcclimateError(f"There is no file or folder {file}. Check the path of --weights.")
    if file and not file.is_dir() and file.name != "model.safetensors":
        raise AcclimateError(f"transformers would not read {file}. Name the folder that save_pretrained wrote.")
    source = str(file if file.is_dir() else file.parent) if file else str(settings.backbone)
    try:
        model, loading = library.AutoModel.from_pretrained(source, trust_remote_code=False, output_loading_info=True)
        described = library.utils.cached_file(source, "preprocessor_config.json")
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise _unobtainable(source, error) from error
    backbone = TransformersBackbone(model.float())
    if missing := sorted(set(loading["missing_keys"]) & model.state_dict().keys()):
        raise AcclimateError(f"The weights in {source} lack {missing[0]}. Save the model itself with save_pretrained.")
    published = json.loads(Path(described).read_bytes())
    sides = published.get("crop_size") or published["size"]
    height, width = (
        sides if isinstance(sides, int) else sides.get(name) or sides["shortest_edge"] for name in ("height", "width")
    )
    return _encoder(backbone, (height, width), published["image_mean"], published["image_std"], settings)


def _encoder(backbone: nn.Module, size: tuple[int, int], mean: Any, std: Any, settings: TrainingSettings) -> Encoder:
    """The settings overrule the backbone's own size and normalisation."""
    own = TrainingSettings.parse({"image_size": size, "mean": mean, "std": std})
    chosen = settings.with_defaults(image_size=own.image_size, mean=own.mean, std=own.std)
    assert chosen.image_size is not None
    preprocessing = Preprocessing(
        height=chosen.image_size[0],
        width=chosen.image_size[1],
        **chosen.model_dump(include={"mean", "std", "resize", "crop_fraction", "interpolation", "white_level"}),
        jpeg_oversampling=0 if settings.keep_head else 2,  # a kept model must see the pixels that it always saw
    )
    encoder = Encoder(backbone, preprocessing)
    try:
        _ = encoder.width
    except (RuntimeError, ValueError, AssertionError) as error:
        raise AcclimateError(
            f"The backbone cannot take images of {preprocessing.height}x{preprocessing.width} ({_gist(error)}). "
            "Choose another --image-size or backbone."
        ) from error
    return encoder


def _unobtainable(name: str, error: Exception) -> AcclimateError:
    return AcclimateError(
        f"Cannot get the pretrained model {name!r} ({_gist(error)}). Check the name and the network, or give "
        "--weights: a file for timm, or for transformers a folder with the model and its preprocessor_config.json."
    )


def _gist(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
