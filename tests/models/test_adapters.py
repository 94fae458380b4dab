from itertools import product

import pytest
import timm
import torch
from torch import nn
from torch.func import functional_call

from acclimate.models.encoders.adapters import Adapter, Adapters
from acclimate.models.encoders.encoder import Encoder
from acclimate.training.fitting.network import plain
from tests.training.helpers import new_encoder

LAYERS = {
    "widening": lambda: nn.Conv2d(4, 6, 3, padding=1),
    "strided": lambda: nn.Conv2d(6, 4, (3, 5), stride=2, padding=(1, 2), bias=False),
    "grouped": lambda: nn.Conv2d(4, 6, 3, padding=2, dilation=2, groups=2),
    "depthwise": lambda: nn.Conv2d(4, 4, 5, padding=2, groups=4),
}


@pytest.mark.parametrize(
    ("layer", "placement", "form"), [*product(LAYERS, ["residual", "serial"], ["matrix", "channel"])]
)
def test_a_folded_layer_computes_what_the_layer_and_its_adapter_would(layer, placement, form):
    torch.manual_seed(0)
    conv = LAYERS[layer]()
    adapter, x = Adapter(conv, placement, form, "random"), torch.randn(2, conv.in_channels, 9, 8)
    nn.init.normal_(adapter.weight)
    kernel = adapter.matrix()[..., None, None]
    if placement == "residual":
        expected = conv(x) + nn.functional.conv2d(x, kernel, stride=conv.stride, groups=conv.groups)
    else:
        expected = nn.functional.conv2d(conv(x), kernel, groups=conv.groups)
    torch.testing.assert_close(
        functional_call(conv, adapter(conv.weight, conv.bias), x), expected, atol=1e-5, rtol=1e-5
    )


@pytest.mark.parametrize("form", ["matrix", "channel"])
def test_an_identity_adapter_passes_each_channel_on(form):
    conv, x = nn.Conv2d(4, 6, 3, padding=1), torch.randn(2, 4, 5, 5)

    def adapted(placement):
        return functional_call(conv, Adapter(conv, placement, form, "eye")(conv.weight, conv.bias), x)

    torch.testing.assert_close(adapted("serial"), conv(x))
    torch.testing.assert_close(adapted("residual"), conv(x) + nn.functional.pad(x, (0, 0, 0, 0, 0, 2)))


@pytest.mark.parametrize(
    ("backbone", "layers"),
    [("conv4", 4), ("resnet18", 16), ("mobilenetv3_small_050", 11), ("vit_tiny_patch16_224", 12)],
)
def test_a_whole_encoder_folds_into_a_plain_one_with_the_same_outputs(backbone, layers):
    encoder = new_encoder(image_size=32)
    if backbone != "conv4":
        sized = {"img_size": 32} if "vit" in backbone else {}
        encoder = Encoder(timm.create_model(backbone, num_classes=0, **sized), encoder.preprocessing)
    adapters = Adapters(encoder, "residual", "matrix", "random", stem=backbone == "conv4")
    assert len(adapters.names) == layers
    pixels = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8)
    folded = plain(encoder, adapters)
    assert {k: v.shape for k, v in folded.tensors().items()} == {k: v.shape for k, v in encoder.tensors().items()}

    def beside(layer, matrix):
        if isinstance(layer, nn.Linear):
            return lambda _, inputs, y: y + inputs[0] @ matrix.T
        kernel = matrix[..., None, None]
        return lambda _, inputs, y: y + nn.functional.conv2d(inputs[0], kernel, None, layer.stride, groups=layer.groups)

    for name, adapter in zip(adapters.names, adapters.each, strict=True):
        layer = encoder.get_submodule(name)
        assert not torch.equal(folded.get_submodule(name).weight, layer.weight)
        layer.register_forward_hook(beside(layer, adapter.matrix()))
    torch.testing.assert_close(folded(pixels), encoder(pixels), atol=1e-4, rtol=1e-4)


def test_a_convolution_that_cannot_take_the_fold_is_left_alone():
    layers = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 2, padding=1), nn.Conv2d(4, 4, 3, padding=1))
    encoder = Encoder(layers, new_encoder().preprocessing)
    assert Adapters(encoder, "residual", "matrix", "random", stem=True).names == ["backbone.2"]
