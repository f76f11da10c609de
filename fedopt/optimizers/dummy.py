from fedopt import Tensor, Tree
from fedopt.optimizers import ElementwiseOptimizer, Step, register


@register("dummy")
class Dummy(ElementwiseOptimizer):
    """Never changes a parameter: a control, or a way to evaluate fixed weights."""

    def step(self, param: Tensor, grad: Tensor, slots: Tree, at: Step) -> tuple[Tensor, Tree]:
        return param, slots
