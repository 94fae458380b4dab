"""From labelled images to a bundle."""

from dataclasses import asdict
from pathlib import Path

from ..models.arrays import Array, nest
from ..models.classifier.bundle import Bundle, Figures, Manifest, check_destination
from ..models.classifier.opinions import Opinions
from ..models.classifier.screening import blank_features
from ..models.encoders.backbones import TransformersBackbone
from ..models.encoders.encoder import Encoder
from ..models.encoders.runtime import OnnxRuntime, TorchRuntime, choose_device
from ..models.errors import AcclimateError
from ..models.schemas.rule import Rule
from .data.dataset import Dataset
from .data.features import features_of, pixel_batches
from .data.listing import is_built_in, list_images
from .data.mnist import TARGET
from .data.split import Division, divide
from .evaluation.scores import figures
from .export.graph import export_graph
from .export.int8 import try_int8
from .export.quantise import suits_int8
from .fitting.balance import LEAST_IMAGES, Balance
from .fitting.calibration import choose_rule, complete_heads
from .fitting.checkpoints import Checkpoint, checkpoint_path
from .fitting.kept_head import check_classes, warn_of_mistakes
from .fitting.loop import fine_tune
from .fitting.parallel import is_first, together
from .fitting.probe import Linear, choose_decay, fit_heads
from .fitting.sources import describe_sources, mean_features
from .fitting.start import start
from .progress import say, some
from .settings import TrainingSettings


def train_bundle(
    data: Path, out: Path, settings: TrainingSettings, overwrite: bool = False, resume: bool = False
) -> Bundle:
    device = choose_device(settings.device)
    check_destination(out, overwrite)
    if checkpoint_path(out).exists() and not (resume or overwrite):
        raise AcclimateError(
            f"An unfinished run left {checkpoint_path(out)}. Go on with --resume, or start again with --overwrite."
        )
    if is_built_in(data):
        held_out = [TARGET] if data.name == "colored-mnist" else []
        settings = settings.with_defaults(backbone="conv4", augment="none", holdout=held_out)
    with together(device):
        entries = list_images(data, settings.mnist, settings.colour_agreement)
        first = start(settings)
        encoder, linear, settings = first.encoder.place(device), first.head, first.settings
        division = divide(entries, encoder.preprocessing, settings)
        balance = Balance.of(division.train, settings.domain_heads)
        _announce(division, balance, settings)
        if linear:
            check_classes(linear, division.train.classes)

        checkpoint = Checkpoint(out, settings, division)
        try:
            if settings.fine_tunes:
                encoder, linear = fine_tune(encoder, division, balance, settings, checkpoint, resume)
        except AcclimateError as error:
            if error.code == "diverged":  # resuming would only diverge again
                checkpoint.remove()
            raise
        if is_first():
            _exported(encoder, linear, division, balance, settings).write(out, overwrite)
            checkpoint.remove()
    return Bundle.read(out)


def _announce(data: Division, balance: Balance, settings: TrainingSettings) -> None:
    say(f"Classes: {some(data.train.classes)}")
    say(f"Source domains: {some(data.train.domains)}")
    if 0 < len(balance.heads) < len(data.train.domains):
        say(f"{len(balance.heads)} of them have enough images and classes for a head of their own")
    elif settings.domain_heads and not balance.heads and len(data.train.domains) > 1:
        say(f"One head only: no two domains have {LEAST_IMAGES} images of several classes to train on")
    if len(data.train.domains) > 1 and len({*zip(data.train.labels, data.train.origins, strict=True)}) == len(
        data.train.classes
    ):
        say("Warning: no two domains share a class. If those domains are your classes, put them in one more folder.")
    say(f"{len(data.train):,} images to train on, {len(data.validation):,} to validate on")


def _exported(
    encoder: Encoder, linear: Linear | None, data: Division, balance: Balance, settings: TrainingSettings
) -> Bundle:
    say("Exporting the encoder")
    device, preprocessing = encoder.device.type, encoder.preprocessing
    graph = export_graph(encoder.cpu(), next(pixel_batches(data.validation.images[:5], preprocessing)))
    runtime = OnnxRuntime(graph) if device == "cpu" else TorchRuntime(encoder.place(device))
    z = features_of(data.train.images, preprocessing, runtime, "Training features")
    z_validation = features_of(data.validation.images, preprocessing, runtime, "Validation features")
    if not linear:
        say("Fitting the heads")
        linear = fit_heads(z, data.train, balance, choose_decay(z, data.train, balance, z_validation, data.validation))
    say("Calibrating")
    bundle = assemble(encoder, graph, linear, z, data.train, z_validation, data.validation, settings)
    if settings.keep_head:
        warn_of_mistakes(encoder, linear, z_validation, data.validation)
    elif (found := bundle.manifest.validation.balanced_accuracy) < 1.2 / len(data.train.classes):
        say(f"Warning: {found:.0%} on validation is near chance. Check the labels, the steps and the learning rate.")
    elif suits_int8(encoder):
        try_int8(bundle, encoder, data.train.images, z, data.validation, z_validation, settings.seed)

    # Only now, with everything chosen, are the other images encoded.
    def answers(part: Dataset, doing: str) -> Array:
        return bundle.predict(features_of(part.images, preprocessing, bundle.runtime(device), doing)).probabilities

    if len(data.test):
        bundle.manifest.test = figures(answers(data.test, "Test features"), data.test.labels)
    if len(data.held_out):
        bundle.manifest.holdout = _by_domain(answers(data.held_out, "Held-out features"), data.held_out)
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
    balance = Balance.of(train, settings.domain_heads)
    heads = complete_heads(linear, z, balance.environments)
    kept = Rule(selection="pooled", gamma=0), 1.0
    rule, temperature = kept if settings.keep_head else choose_rule(heads, z_validation, validation.labels)
    probabilities = heads.predict(z_validation, rule, temperature).probabilities
    manifest = Manifest(
        classes=train.classes,
        domains=train.domains,
        heads=[*balance.heads, None],
        backbone=str(settings.backbone),
        backbone_config=encoder.backbone.config() if isinstance(encoder.backbone, TransformersBackbone) else None,
        preprocessing=encoder.preprocessing,
        rule=rule,
        temperature=temperature,
        validation=figures(probabilities, validation.labels),
        validation_by_domain=_by_domain(probabilities, validation),
        # Of a path, only the name: a bundle travels.
        training=settings.model_dump(mode="json")
        | {name: path.name for name, path in settings if isinstance(path, Path)},
    )
    sources = describe_sources(z, train, probabilities, validation.labels)
    typical = heads.predict(mean_features(z, train), rule, temperature).probabilities
    opinions = Opinions.of(sources, sources.project(z_validation), probabilities, validation.labels, typical)
    tensors = nest("encoder", encoder.tensors()) | nest("heads", asdict(heads)) | nest("sources", asdict(sources))
    tensors |= nest("opinions", asdict(opinions))
    tensors["blanks"] = blank_features(encoder.preprocessing, TorchRuntime(encoder))
    return Bundle(manifest, tensors, {"fp32": graph})


def _by_domain(probabilities: Array, data: Dataset) -> dict[str, Figures]:
    members = {name: data.origins == k for k, name in enumerate(data.domains)}
    return {name: figures(probabilities[own], data.labels[own]) for name, own in members.items() if own.any()}
