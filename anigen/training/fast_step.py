"""The fast step: one phase of training, run eagerly, compiled, or replayed as a CUDA graph."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from anigen.training import graphs, hardware
from anigen.training.tracing import compile_with_gradients

Batch = dict[str, Tensor]

_FIRST_SCALE = 2.0**14
_SCALE_GROWTH = 2 ** (1 / 1000)  # each good step, so fp16 overflows, and skips a step, about once in 1,000


@dataclass(frozen=True)
class Phase:
    """A loss and the optimisers that lower it.

    `loss` maps a batch of fixed shapes to a mean over its samples. It reads no tensors but the batch's and
    `network`'s, and never waits for the device: no `.item()`, and no branch or shape that depends on a value.
    The same holds for `after`, which follows each update and changes only `network`'s tensors.
    """

    name: str
    network: nn.Module
    loss: Callable[[Batch], Tensor]
    optimizers: Sequence[torch.optim.Optimizer]
    after: Callable[[], None] = lambda: None


@dataclass(frozen=True)
class Form:
    precision: str = "fp32"
    compiled: bool = False
    graphed: bool = False
    accumulate: int = 1  # parts that the batch is split into, to save memory

    def __str__(self) -> str:
        how = [word for word, on in (("compiled", self.compiled), ("CUDA graph", self.graphed)) if on]
        return ", ".join([self.precision, *(how or ["eager"])])


class FastStep:
    """Gradients, their mean over the ranks, then the update. Each half is a graph of its own."""

    def __init__(self, phase: Phase, form: Form) -> None:
        self.phase, self.form = phase, form
        self._parameters: list[Tensor] = [
            parameter
            for optimizer in phase.optimizers
            for group in optimizer.param_groups
            for parameter in group["params"]
        ]
        names = {id(parameter): name for name, parameter in phase.network.named_parameters()}
        self._names = [names[id(parameter)] for parameter in self._parameters]
        self._device = self._parameters[0].device
        self._scale = torch.tensor(_FIRST_SCALE if form.precision == "fp16" else 1.0, device=self._device)
        self._losses = torch.zeros(2, device=self._device)  # their sum and count since `take_loss`
        self._batch: Batch = {}
        self._gradients: list[Tensor] = []
        self._differentiate: Callable[[Batch, Tensor], tuple[Tensor, Sequence[Tensor]]] = self._loss_and_gradients
        self._halves: Sequence[Callable[[], None]] = self._backward, self._update

    def prepare(self, example: Batch) -> None:
        """Compile and record, as the form asks. The steps that this takes are undone."""
        self._batch = {name: tensor.clone() for name, tensor in example.items()}
        if self.form.compiled:
            arguments = self._parts()[0], self._scale
            self._differentiate = compile_with_gradients(self._loss_and_gradients, self.phase.network, *arguments)
            self._differentiate(*arguments)
        if self.form.graphed:
            graphs.warm_up(self._rehearse)
            self._halves = graphs.record(self._backward, self._update)

    def __call__(self, batch: Batch) -> None:
        for name, tensor in self._batch.items():
            tensor.copy_(batch[name], non_blocking=True)
        backward, update = self._halves
        backward()
        if dist.is_initialized():
            self._average_over_ranks()
        update()

    @contextmanager
    def undone(self) -> Iterator[None]:
        """Steps taken within leave no trace. Optimiser state that they create goes to zero, where it starts."""
        saved = {id(tensor): tensor.detach().to("cpu", copy=True) for tensor in self._state()}
        yield
        with torch.no_grad():
            for tensor in self._state():
                if id(tensor) in saved:
                    tensor.copy_(saved[id(tensor)])
                else:
                    tensor.zero_()

    def take_loss(self, reset: bool = True) -> Tensor:
        """The mean loss since the last reset."""
        mean = self._losses[0] / self._losses[1].clamp(min=1)
        if reset:
            self._losses.zero_()
        return mean

    def state_dict(self) -> dict[str, Any]:
        states = [optimizer.state_dict()["state"] for optimizer in self.phase.optimizers]
        return {"optimizers": states, "losses": self._losses, "scales": {self.form.precision: self._scale}}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for optimizer, saved in zip(self.phase.optimizers, state["optimizers"], strict=True):
            groups = optimizer.param_groups  # they hold the live rate, and flags that suit this device
            optimizer.load_state_dict({**optimizer.state_dict(), "state": saved})
            optimizer.param_groups = groups
        self._losses.copy_(state["losses"])
        self._scale.copy_(state["scales"].get(self.form.precision, self._scale))

    def _parts(self) -> list[Batch]:
        split = {name: tensor.chunk(self.form.accumulate) for name, tensor in self._batch.items()}
        return [{name: parts[i] for name, parts in split.items()} for i in range(self.form.accumulate)]

    def _loss_and_gradients(self, batch: Batch, scale: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        current = dict(self.phase.network.named_parameters())  # while tracing, these are stand-ins
        with torch.enable_grad():
            with hardware.autocast(self._device, self.form.precision):
                loss = self.phase.loss(batch) / self.form.accumulate
            return loss.detach(), torch.autograd.grad(loss * scale, [current[name] for name in self._names])

    def _backward(self) -> None:
        self._release_gradients()
        for part in self._parts():
            loss, gradients = self._differentiate(part, self._scale)
            self._losses[0] += loss
            if self._gradients:
                torch._foreach_add_(self._gradients, list(gradients))
            else:
                self._gradients = list(map(_laid_out_like, gradients, self._parameters))
        self._losses[1] += 1

    def _release_gradients(self) -> None:
        self._gradients = []
        for parameter in self._parameters:
            parameter.grad = None

    def _average_over_ranks(self) -> None:
        flat = torch.cat([gradient.flatten() for gradient in self._gradients]) / dist.get_world_size()
        dist.all_reduce(flat)
        parts = flat.split([gradient.numel() for gradient in self._gradients])
        torch._foreach_copy_(self._gradients, list(map(Tensor.view_as, parts, self._gradients)))

    @torch.no_grad()
    def _update(self) -> None:
        for parameter, gradient in zip(self._parameters, self._gradients, strict=True):
            parameter.grad = gradient
        if self.form.precision == "fp16":
            self._unscale()
        for optimizer in self.phase.optimizers:
            optimizer.step()
        self.phase.after()

    def _unscale(self) -> None:
        torch._foreach_div_(self._gradients, self._scale)
        finite = torch.nn.utils.get_total_norm(self._gradients).isfinite()
        self._scale.mul_(torch.where(finite, _SCALE_GROWTH, 0.5))
        for optimizer in self.phase.optimizers:
            optimizer.found_inf = (~finite).float()  # type: ignore[attr-defined]

    def _rehearse(self) -> None:
        with self.undone():
            self._backward()
            self._update()
        self._release_gradients()

    def _state(self) -> list[Tensor]:
        network = self.phase.network
        moments = [value for each in self.phase.optimizers for state in each.state.values() for value in state.values()]
        return [*network.parameters(), *network.buffers(), *moments, self._scale, self._losses]


def _laid_out_like(gradient: Tensor, parameter: Tensor) -> Tensor:
    """Fused optimisers need this, and `autograd.grad` does not promise it."""
    return gradient if gradient.stride() == parameter.stride() else torch.empty_like(parameter).copy_(gradient)
