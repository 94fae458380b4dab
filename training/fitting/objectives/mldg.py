"""MLDG (Li et al., 2018): a step on some environments should also help one that was left out.

The loss is F(θ) + weight · G(θ′), with F the risk of the others, G that of the one left out, and θ′ a trial step
down F. As in DomainBed, the trial step is a new Adam's first, and is not differentiated.
"""

from .contract import Objective, Step

EPSILON = 1e-8  # Adam's


class MLDG(Objective):
    def take(self, step: Step) -> None:
        left_out, *others = self.random().permutation(step.rows).tolist()
        f = step.gradient(step.risk(others))
        trial = {name: theta - step.rate * f[name] / (f[name].abs() + EPSILON) for name, theta in step.weights.items()}
        g = step.gradient(step.risk([left_out], trial))
        step.follow({name: f[name] + self.weight * g[name] for name in f})
