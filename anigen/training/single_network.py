"""The base of a recipe that trains one network with Muon or AdamW, and samples its moving average."""

from collections.abc import Sequence

import torch
from torch import Tensor

from anigen.data.loading.dataset import Dataset
from anigen.models.base import Model
from anigen.training.optim.ema import Ema, power_decay
from anigen.training.optim.optimizers import rate_factor, with_muon
from anigen.training.recipe import Recipe
from anigen.training.settings import OptimiserConfig, Training
from anigen.training.step.fast_step import Statistics, StepMode

# Trained weights are an average over many steps. At the full rate, they lose that until the new average is as long.
_SLOW_STEPS = 10_000


class SingleNetworkRecipe(Recipe):
    config: OptimiserConfig
    rate: Tensor
    slow_rate: Tensor
    trained = ""  # the submodule that trains, where the rest of the model does not

    def __init__(self, model: Model, settings: Training, dataset: Dataset, mode: StepMode) -> None:
        super().__init__(model, settings, dataset, mode)
        assert isinstance(model.config, OptimiserConfig)
        self.config = model.config
        self.ema = Ema(model) if self.config.ema_gamma else None
        for name in ("rate", "slow_rate"):
            self.register_buffer(name, torch.zeros(()), persistent=False)

    @property
    def averaged(self) -> Model:
        return self.ema.average if self.ema else self.model

    def optimizers_for(
        self, matrices: Sequence[Tensor], weight_decay: float, slow: Sequence[Tensor] = ()
    ) -> list[torch.optim.Optimizer]:
        """`matrices` are the hidden weights, which Muon suits. The `slow` weights follow `slow_rate`."""
        parameters, apart = list(self.model.get_submodule(self.trained).parameters()), set(map(id, slow))
        matrices = matrices if self.config.optimizer == "muon" else []
        optimizers = []
        for is_slow, rate in [(False, self.rate), *[(True, self.slow_rate)] * bool(slow)]:
            own, hidden = ([each for each in some if (id(each) in apart) == is_slow] for some in (parameters, matrices))
            optimizers += with_muon(own, hidden, rate, self.config.betas, weight_decay)
        return optimizers

    def rate_factor(self, step: int) -> float:
        return rate_factor(step, self.config.warmup_steps, self.config.decay_steps)

    def schedule(self, step: int) -> None:
        self.rate.fill_(self.config.lr * self.rate_factor(step))
        self.slow_rate.fill_(self.config.lr * self.rate_factor(step) * min(1, step / _SLOW_STEPS))
        if self.ema:
            self.ema.decay.fill_(power_decay(step, self.config.ema_gamma))

    def after_update(self, statistics: Statistics) -> None:
        if self.ema:
            self.ema.update(self.model, self.trained)
