"""From a folder of images to a bundle."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from ..models.arrays import Array, nest
from ..models.bundle import Bundle, Figures, Manifest, check_destination
from ..models.encoder import Encoder
from ..models.errors import AcclimateError
from ..models.runtime import BATCH, OnnxRuntime, TorchRuntime, choose_device
from .calibration import choose_rule, complete_heads
from .data import Dataset, read_folder
from .export import export_graph
from .features import check_readable, features_of, pixel_batches
from .loop import fine_tune
from .probe import Linear, fit_heads
from .progress import say
from .quantise import quantised_graph, suits_int8
from .scores import figures
from .settings import TrainingSettings
from .sources import describe_sources

INT8_MAX_LOSS = 0.005


def train_bundle(data: Path, out: Path, settings: TrainingSettings, overwrite: bool = False) -> Bundle:
    settings = settings.with_defaults()
    device = choose_device(settings.device)
    check_destination(out, overwrite)
    sources, held_out = _sources_and_held_out(read_folder(data), settings.holdout)
    train, validation = sources.split(settings.seed)
    torch.manual_seed(settings.seed)
    encoder = Encoder.new(settings.backbone, settings.image_size).place(device)
    preprocessing = encoder.preprocessing
    check_readable(np.concatenate([sources.paths, held_out.paths]), preprocessing)
    say(
        f"{len(sources.classes)} classes from {', '.join(sources.domains)}: "
        f"{len(train):,} images to train on, {len(validation):,} to validate on"
    )

    linear = None if settings.freeze_encoder else fine_tune(encoder, train, validation, settings)
    say("Exporting the encoder")
    graph = export_graph(encoder.cpu(), next(pixel_batches(validation.paths[:5], preprocessing)))
    runtime = OnnxRuntime(graph) if device == "cpu" else TorchRuntime(encoder.place(device))
    z = features_of(train.paths, preprocessing, runtime, "Training features")
    z_validation = features_of(validation.paths, preprocessing, runtime, "Validation features")
    linear = linear or fit_heads(z, train, settings.domain_heads)
    bundle = assemble(encoder, graph, linear, z, train, z_validation, validation, settings)
    if suits_int8(encoder):
        _try_int8(bundle, encoder, train, validation, settings.seed)

    # Only now, with everything chosen, are the held-out images encoded.
    if len(held_out):
        z_held_out = features_of(held_out.paths, preprocessing, bundle.runtime(device), "Held-out features")
        bundle.manifest.holdout = _by_domain(bundle.judge(z_held_out).probabilities, held_out)
    bundle.write(out, overwrite)
    return bundle


def assemble(
    encoder: Encoder,
    graph: bytes,
    linear: Linear,
    z: Array,
    train: Dataset,
    z_validation: Array,
    validation: Dataset,
    settings: TrainingSettings,
) -> Bundle:
    """Makes a trained encoder and its heads into a bundle, given the sources' features."""
    heads = complete_heads(linear, z, train)
    rule, temperature = choose_rule(heads, z_validation, validation.labels)
    probabilities = heads.judge(z_validation, rule, temperature).probabilities
    manifest = Manifest(
        classes=train.classes,
        domains=train.domains,
        heads=[*train.domains, None] if settings.domain_heads else [None],
        backbone=settings.backbone,
        preprocessing=encoder.preprocessing,
        rule=rule,
        temperature=temperature,
        validation=figures(probabilities, validation.labels),
        validation_by_domain=_by_domain(probabilities, validation),
        training=settings.model_dump(mode="json"),
    )
    sources = describe_sources(z, train, probabilities, validation.labels)
    tensors = nest("encoder", encoder.tensors()) | nest("heads", asdict(heads)) | nest("sources", asdict(sources))
    return Bundle(manifest, tensors, {"fp32": graph})


def _try_int8(bundle: Bundle, encoder: Encoder, train: Dataset, validation: Dataset, seed: int) -> None:
    """Adds an INT8 encoder to the bundle if it is about as good on source validation."""
    say("Quantising the encoder")
    manifest = bundle.manifest
    sample = np.random.default_rng(seed).permutation(train.paths)[:BATCH]
    graph = quantised_graph(encoder.cpu(), next(pixel_batches(sample, manifest.preprocessing)))
    z = features_of(validation.paths, manifest.preprocessing, OnnxRuntime(graph), "Checking INT8")
    manifest.int8_validation = figures(bundle.judge(z).probabilities, validation.labels)
    if manifest.validation.balanced_accuracy - manifest.int8_validation.balanced_accuracy < INT8_MAX_LOSS:
        bundle.graphs["int8"] = graph
    else:
        say("INT8 lost too much on source validation, so this bundle serves in fp32")


def _sources_and_held_out(data: Dataset, holdout: list[str]) -> tuple[Dataset, Dataset]:
    sources = data.only([name for name in data.domains if name not in holdout])
    if not len(sources):
        raise AcclimateError("Every domain is held out. Leave at least one to train on.")
    if len(sources.classes) < 2:
        raise AcclimateError(
            f"There is only the class {sources.classes[0]!r} to train on. Lay two or more out as domain/class/image."
        )
    return sources, data.only(holdout, sources.classes)


def _by_domain(probabilities: Array, data: Dataset) -> dict[str, Figures]:
    members = {name: data.origins == k for k, name in enumerate(data.domains)}
    return {name: figures(probabilities[own], data.labels[own]) for name, own in members.items() if own.any()}
