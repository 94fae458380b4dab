import numpy as np
import torch

from acclimate.models.stream import Stream
from acclimate.models.stream_settings import StreamSettings


def test_retraining_the_heads_is_adam_on_the_summed_cross_entropy(bundle, features):
    weight = torch.tensor(bundle.heads.weight, requires_grad=True)
    bias = torch.tensor(bundle.heads.bias, requires_grad=True)
    adam = torch.optim.Adam([weight, bias], lr=0.003)
    expected = []
    for z in torch.tensor(features[:64]).split(8):
        ensemble = ((z @ weight.mT + bias[:, None]) / bundle.manifest.temperature).softmax(-1).mean(0).detach()
        expected.append(ensemble)
        for _ in range(2):
            adam.zero_grad()
            heads = z @ weight.mT + bias[:, None]
            sum(torch.nn.functional.cross_entropy(head, ensemble.argmax(1)) for head in heads).backward()
            adam.step()

    settings = StreamSettings(method="retrain-heads", selection="uniform", batch=8, steps=2, rate=0.003, guards=False)
    answers = Stream(bundle, settings).predict(features[:64])

    np.testing.assert_allclose(answers.probabilities, torch.cat(expected), atol=1e-4)
