"""Running the training loop under Lightning."""

import contextlib
import datetime
import logging
import os
import time
import warnings
from collections.abc import Iterator, Sequence

import pytorch_lightning as pl
import torch
from lightning_fabric.plugins.environments.cluster_environment import ClusterEnvironment
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from lightning_fabric.plugins.environments.slurm import SLURMEnvironment
from lightning_fabric.plugins.environments.torchelastic import TorchElasticEnvironment
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities import rank_zero_only

from anigen.runtime import console, devices
from anigen.runtime.errors import UserError
from anigen.runtime.settings import counted
from anigen.training.callbacks.checkpointing import CheckpointCallback
from anigen.training.callbacks.metrics_log import MetricsLog, finish_wandb, wandb_logger
from anigen.training.callbacks.progress import ProgressCallback
from anigen.training.callbacks.pruning import PruningCallback
from anigen.training.callbacks.snapshots import Snapshots
from anigen.training.checkpoint import Identity
from anigen.training.judge import Judge
from anigen.training.loop import TrainingLoop
from anigen.training.run import Run
from anigen.training.settings import Trainer, Training
from anigen.training.step.fast_step import StepMode
from anigen.training.step.sharding import Processes

log = logging.getLogger(__name__)

# Shorter runs would not win back the time spent compiling. The fastest cards train that many pixels in that time.
_COMPILE_FROM_MINUTES, _COMPILE_FROM_PIXELS = 5, 1_000_000 * 64**2
_RANK_PATIENCE = datetime.timedelta(hours=2)  # the first rank evaluates while the others wait
_LESS_MEMORY = (
    "Raise trainer.accumulate (2, 4, ...), which leaves the result as it is; or set "
    "trainer.gradient_checkpointing=true or data.cache_gb=0; or start a run with a lower batch, size or resolution."
)


def choose_mode(settings: Training, device: torch.device) -> StepMode:
    trainer = settings.trainer
    assert settings.resolution
    pixels = (settings.kimg or torch.inf) * 1000 * settings.resolution[0] * settings.resolution[1]
    repays = (settings.minutes or torch.inf) >= _COMPILE_FROM_MINUTES and pixels >= _COMPILE_FROM_PIXELS
    compiled = repays and devices.can_compile(device) if trainer.compile is None else trainer.compile
    # Recomputing a block rewinds the random generator to repeat its dropout, which a trace or a graph cannot do.
    replayable = not trainer.gradient_checkpointing and not trainer.shard
    return StepMode(
        precision=trainer.precision or devices.best_precision(device),
        compiled=compiled and replayable,
        graphed=trainer.graph and device.type == "cuda" and replayable,
        accumulate=trainer.accumulate,
        sharded=trainer.shard,
    )


def is_first_rank(settings: Training) -> bool:
    """Known from the launcher's environment, before the ranks meet."""
    return settings.trainer.ranks == 1 or bool(rank_zero_only(lambda: True)())


def fit(
    loop: TrainingLoop,
    run: Run,
    device: torch.device,
    identity: Identity,
    judge: Judge | None,
    callbacks: Sequence[pl.Callback] = (),
) -> str:
    """Train until the budget is spent, and return a prompt to try. A signal saves the run and ends the process."""
    settings, clock = loop.settings, loop.clock
    first = is_first_rank(settings)
    logger = wandb_logger(settings, run.folder, identity["id"]) if first else None
    metrics = MetricsLog(run, clock.kimg, logger) if first else None
    snapshots = Snapshots(loop, run, metrics, judge) if metrics and judge else None
    progress = ProgressCallback(loop, metrics)
    checkpoints = CheckpointCallback(loop, run, identity, progress, snapshots)
    try:
        with devices.device_errors(_LESS_MEMORY), _lightning_quiet():
            if not clock.finished:
                own = progress, PruningCallback(loop, run, progress), checkpoints
                _trainer(settings, device, [*own, *callbacks], logger).fit(loop)
            elif snapshots and not run.snapshot(clock.images).exists():  # killed just after its last checkpoint
                loop.to(device)
                snapshots.take(time.perf_counter(), last=True)
    finally:
        checkpoints.release_signals()
        loop.close()
        if logger:
            finish_wandb(logger)
    if checkpoints.signal:
        log.info(f"Stopped and saved at {clock.kimg:g} kimg. Repeat the command to continue.")
        raise SystemExit(128 + checkpoints.signal)
    return snapshots.example_prompt() if snapshots else ""


@contextlib.contextmanager
def _lightning_quiet() -> Iterator[None]:
    with warnings.catch_warnings(), contextlib.ExitStack() as levels:
        for name in ("pytorch_lightning", "lightning_fabric"):
            warnings.filterwarnings("ignore", module=name)
            levels.enter_context(console.level(logging.getLogger(name), logging.WARNING))
        yield


def _environment(trainer: Trainer) -> ClusterEnvironment | None:
    """Who starts the ranks. None leaves Lightning to find out."""
    if trainer.ranks == 1:
        return LightningEnvironment()  # one process needs no cluster, even inside one
    if TorchElasticEnvironment.detect():
        launcher, started = "torchrun", int(os.environ["WORLD_SIZE"])
    elif SLURMEnvironment.detect():
        launcher, started = "SLURM", int(os.environ["SLURM_NTASKS"])
    else:
        return None
    if launcher == "SLURM" and started == trainer.num_nodes == 1:
        return LightningEnvironment()  # the one task starts the other ranks itself
    try:
        if started != trainer.ranks:
            raise ValueError(f"It started {counted(started, 'task')}.")
        # Lightning's own requeueing would save a checkpoint of its own kind, in the current folder.
        found = SLURMEnvironment(auto_requeue=False) if launcher == "SLURM" else TorchElasticEnvironment()
        found.validate_settings(trainer.devices, trainer.num_nodes)
    except (ValueError, RuntimeError) as error:
        raise UserError(
            f"trainer.devices={trainer.devices} and trainer.num_nodes={trainer.num_nodes} do not fit {launcher}. "
            f"{error} Start one task for each device of each machine."
        ) from None
    return found


def _trainer(
    settings: Training, device: torch.device, callbacks: list[pl.Callback], logger: pl.loggers.Logger | None
) -> pl.Trainer:
    several, strategy = settings.trainer.ranks > 1, Processes if settings.trainer.shard else DDPStrategy
    return pl.Trainer(
        accelerator=device.type,
        devices=settings.trainer.devices,
        num_nodes=settings.trainer.num_nodes,
        strategy=strategy(timeout=_RANK_PATIENCE, broadcast_buffers=False) if several else "auto",
        plugins=_environment(settings.trainer),
        precision="32-true",
        max_epochs=-1,
        callbacks=callbacks,
        logger=logger or False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        use_distributed_sampler=False,
    )
