"""Models that users bring."""

import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision
import transformers
from PIL import Image
from torchvision import transforms

import acclimate
from acclimate import AcclimateError
from acclimate.models.classifier.bundle import Bundle
from acclimate.models.images.files import images_under
from acclimate.models.images.preprocessing import Preprocessing
from acclimate.training.fitting.start import start
from acclimate.training.settings import TrainingSettings
from tests.helpers import table
from tests.processes import run

OWN_ORDER = ["zero", "one", "four", "seven"]


@pytest.fixture(scope="module")
def classifier(bundle, tmp_path_factory):
    """The test bundle's encoder and pooled head as a user's file, with the classes in another order."""
    state = bundle.encoder("cpu").backbone.state_dict()
    rows = [bundle.manifest.classes.index(name) for name in OWN_ORDER]
    state["fc.weight"], state["fc.bias"] = (
        torch.tensor(part[-1, rows]) for part in (bundle.heads.weight, bundle.heads.bias)
    )
    file = tmp_path_factory.mktemp("weights") / "mine.pt"
    torch.save(state, file)
    return {"weights": file, "backbone": "conv4", "keep_head": True, "image_size": 12, "device": "cpu"}


def test_a_kept_torchvision_classifier_answers_as_it_did_and_needs_no_network(digits, tmp_path, monkeypatch):
    torch.manual_seed(0)
    own = torchvision.models.resnet18(num_classes=4).eval()
    wrapped = {f"module.{name}": tensor for name, tensor in own.state_dict().items()}
    torch.save({"epoch": 3, "state_dict": wrapped}, tmp_path / "mine.pth")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "empty"))
    options = ["--classes", ",".join(OWN_ORDER), "--mean", "0.4,0.5,0.6", "--std", "0.25", "--resize", "crop"]
    options += ["--weights", tmp_path / "mine.pth", "--keep-head", "--image-size", "28"]
    trained = run("train", digits / "upright", "--out", tmp_path / "kept", *options)
    assert trained.returncode == 0, trained.stderr

    photos = [tmp_path / f"{i}.jpg" for i in range(2)]
    for photo, size in zip(photos, [(640, 427), (301, 500)], strict=True):
        Image.open(digits / "turned/four/1.png").convert("RGB").resize(size).save(photo)
    steps = [transforms.Resize(32), transforms.CenterCrop(28), transforms.ToTensor()]
    prepare = transforms.Compose([*steps, transforms.Normalize([0.4, 0.5, 0.6], 0.25)])
    expected = own(torch.stack([prepare(Image.open(photo)) for photo in photos])).softmax(1).detach()
    model = acclimate.load(tmp_path / "kept")
    assert model.classes == OWN_ORDER
    np.testing.assert_allclose(table(model.predict(photos)), expected[:, np.argsort(OWN_ORDER)], atol=1e-3)


@pytest.mark.parametrize("size", [(500, 333), (256, 256), (97, 411)])
def test_cropping_gives_torchvision_s_pixels(size):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8))
    ours = Preprocessing(height=224, width=224, mean=(0, 0, 0), std=(1, 1, 1), resize="crop", interpolation="bicubic")
    theirs = transforms.CenterCrop(224)(transforms.Resize(256, transforms.InterpolationMode.BICUBIC)(image))
    assert np.abs(ours.pixels(image) - np.asarray(theirs, int)).mean() < 0.5  # a pixel aside would give 30


def test_a_stream_on_a_kept_head_learns_and_leaves_the_frozen_answers(
    classifier, digits, model, shifted, tmp_path, capsys
):
    kept = acclimate.train(digits, tmp_path / "kept", holdout="turned", classes=OWN_ORDER, **classifier)
    assert "Warning" not in capsys.readouterr().err
    answers = kept.stream().predict(shifted)
    assert [a.frozen_label for a in answers] == [a.label for a in model.predict(shifted, selection="pooled")]
    assert any(answer.label != answer.frozen_label for answer in answers)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        ({}, f"--classes {','.join(OWN_ORDER)} gives"),
        ({"classes": OWN_ORDER, "mean": -2}, "--mean 0.5 --std 0.5 gives"),
    ],
)
def test_a_mistake_that_validation_shows_is_warned_of(classifier, digits, tmp_path, capsys, mistake, advice):
    acclimate.train(digits / "upright", tmp_path / "kept", **classifier, **mistake)
    assert advice in capsys.readouterr().err


def test_weights_that_cannot_be_used_are_named(classifier, digits, tmp_path):
    torch.save(torch.nn.Linear(1, 1), tmp_path / "pickled.pt")
    three = shutil.copytree(digits / "upright", tmp_path / "three", ignore=shutil.ignore_patterns("one"))
    for changes, message in [
        ({"weights": tmp_path / "pickled.pt"}, r"model.state_dict\(\)"),
        ({"backbone": "resnet18"}, "does not fit the backbone: it lacks conv1.weight"),
        ({"backbone": None}, "Name its timm model"),
        ({}, "The head has 4 classes, and the data has 3"),
    ]:
        with pytest.raises(AcclimateError, match=message):
            acclimate.train(three, tmp_path / "kept", **classifier | changes)


@pytest.mark.parametrize("kind", [pytest.param("vit", marks=pytest.mark.release), "dinov2"])
def test_a_transformers_backbone_takes_adapters_and_its_bundle_stands_alone(kind, digits, tmp_path):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 16, "patch_size": 4}
    config = transformers.AutoConfig.for_model(kind, intermediate_size=32, **sizes)
    transformers.AutoModelForImageClassification.from_config(config).save_pretrained(tmp_path / "model")
    described = '{"size": {"height": 16, "width": 16}, "image_mean": [0.1, 0.2, 0.3], "image_std": [1, 1, 1]}'
    (tmp_path / "model/preprocessor_config.json").write_text(described)
    settings = {"preset": "map", "bilevel": "second-order", "steps": 2, "image_size": 8, "device": "cpu"}
    weights = safetensors.torch.load_file(file := tmp_path / "model/model.safetensors")
    safetensors.torch.save_file({f"wrapper.{name}": tensor for name, tensor in weights.items()}, tmp_path / "other")
    wrapped = shutil.copytree(tmp_path / "model", tmp_path / "wrapped")
    (tmp_path / "other").replace(wrapped / file.name)
    with pytest.raises(AcclimateError, match=" lack "):
        start(TrainingSettings(weights=wrapped))
    acclimate.train(digits, tmp_path / "bundle", weights=tmp_path / "model", **settings)
    shutil.rmtree(tmp_path / "model")

    bundle = Bundle.read(tmp_path / "bundle")
    assert bundle.manifest.preprocessing.mean == (0.1, 0.2, 0.3)
    pixels = np.stack([bundle.manifest.preprocessing.pixels(file) for file in images_under(digits)[:3]])
    rebuilt = bundle.encoder("cpu")(torch.tensor(pixels)).detach()
    np.testing.assert_allclose(bundle.runtime("cpu", "fp32")(pixels), rebuilt, atol=1e-4)


@pytest.mark.parametrize(("size", "rate"), [(0.02, 4e-5), (0.25, 5e-4)])
def test_the_default_rate_is_in_proportion_to_the_weights(size, rate, tmp_path):
    state = torchvision.models.resnet18().state_dict()
    torch.save({name: size * t.sign() if t.ndim > 1 else t for name, t in state.items()}, tmp_path / "mine.pth")
    given = {"weights": tmp_path / "mine.pth", "image_size": 32}
    assert start(TrainingSettings(**given)).settings.learning_rate == rate
    assert start(TrainingSettings(**given, learning_rate=0.1)).settings.learning_rate == 0.1
