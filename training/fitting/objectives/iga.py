"""IGA (Koyama and Yamaguchi, 2020): the mean risk plus weight · Σ_k ‖∇R_k − their mean‖²."""

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from .contract import OWN_HEADS, Objective, Step


class IGA(Objective):
    def take(self, step: Step) -> None:
        with sdpa_kernel(SDPBackend.MATH):  # the fused kernels have no second derivative
            risks = [step.risk([k]) for k in step.rows]
        gradients = [step.gradient(risk, create_graph=True) for risk in risks]
        shared = (torch.stack([own[name] for own in gradients]) for name in step.weights if name != OWN_HEADS)
        penalty = sum((g - g.mean(0)).square().sum() for g in shared)
        step.descend(torch.stack(risks).mean() + self.weight * penalty)
