"""The one training loop."""

import gc
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from finegrain._util import distributed
from finegrain._util.devices import on_device, seeded
from finegrain._util.progress import log, progress
from finegrain._util.tensors import chunks
from finegrain.methods.base import Session
from finegrain.models.backbones.base import Backbone
from finegrain.models.backbones.side_by_side import SideBySide
from finegrain.models.build import Blueprint
from finegrain.models.features import outputs_of
from finegrain.models.heads.linear import Classifier
from finegrain.models.network import Network
from finegrain.models.patching import replaced
from finegrain.models.standardise import Standardise
from finegrain.training.at_once import fit_at_once
from finegrain.training.checkpoints import Checkpoint
from finegrain.training.data import TrainingJob, open_session
from finegrain.training.steps import OneCall, build_optimizer, learning_rate, take_step
from finegrain.training.trackers import Record

_BUILD, _EPOCH, _STEP, _FINISH = range(10, 14)
_STANDARDISED_ON = 100_000
_SECONDS_UNSAVED = 30
"""A GPU may finish a small set's epoch in less time than the checkpoint takes to write."""


def train_network(
    job: TrainingJob, init: Classifier | None, checkpoint_path: Path, record: Record | None = None
) -> tuple[Network, Checkpoint]:
    """Train, or go on from the checkpoint. Returns the network with the chosen epoch's weights."""
    method, settings = job.method, job.settings
    state = Checkpoint.load(checkpoint_path) if checkpoint_path.exists() else Checkpoint()
    network, session, steps = _set_up(job, init, state)
    optimizer = build_optimizer(on_device(network), settings)
    state.restore(optimizer)
    parallel = None if settings.fits_at_once else distributed.in_parallel(OneCall(network))
    saved_at = time.monotonic()

    def save_if_due(optimizer: Optimizer) -> None:
        nonlocal saved_at
        if network.device.type == "cpu" or time.monotonic() - saved_at > _SECONDS_UNSAVED:
            state.save(checkpoint_path, network, optimizer)
            saved_at = time.monotonic()

    with progress("Training", settings.epochs * steps) as advance:
        advance(len(state.history) * steps)
        for epoch in range(len(state.history), settings.epochs):
            started = time.perf_counter()
            # Each process drops out other units, and the first the same as if it were alone.
            process = [distributed.rank()] if distributed.rank() else []
            with seeded(job.seed, _EPOCH, epoch, *process):
                method.before_epoch(network, epoch, session)
                if settings.fits_at_once:
                    row = fit_at_once(job, network, session, epoch, (job.seed, _STEP, epoch))
                else:
                    row = _run_epoch(job, network, parallel, optimizer, session, epoch, steps, advance)
                _require_finite(row["loss"], checkpoint_path, epoch)
                if method.after_epoch(network, epoch, session):
                    optimizer, state.chosen_epoch = build_optimizer(on_device(network), settings), 0
                    del parallel  # Its hooks must be gone before new ones come.
                    gc.collect()
                    parallel = distributed.in_parallel(OneCall(network))
            distributed.broadcast(network.state_dict().values())  # A hook may have moved the processes apart.
            row |= _validate(network, session)
            _require_finite(row["val_loss"], checkpoint_path, epoch)  # The last step may have ruined the weights.
            state.history.append(row | {"seconds": time.perf_counter() - started})
            # Of equally accurate epochs the later wins, as it has had more of the method's training.
            best = state.history[state.chosen_epoch - 1]["val_accuracy"] if state.chosen_epoch else 0
            if settings.checkpoint == "last" or row["val_accuracy"] >= best:
                state.choose(network)
            if epoch + 1 < settings.epochs:
                distributed.on_main_process(partial(save_if_due, optimizer))
            if record:
                record(state.history[-1], epoch + 1)
            figures = (
                epoch + 1,
                settings.epochs,
                row["loss"],
                "training" if job.val is None else "val",
                row["val_accuracy"],
            )
            log.info("  epoch %d/%d: loss %.3f, %s accuracy %.3f", *figures)

    network.load_state_dict(state.chosen)
    with seeded(job.seed, _FINISH):
        train, val = (partial(outputs_of, network, inputs) for inputs in (session.train, session.val))
        network.finish(train, val, session.val_labels)
        method.finish(network, session)
    distributed.broadcast(network.state_dict().values())
    return network.eval(), state


def _set_up(job: TrainingJob, init: Classifier | None, state: Checkpoint) -> tuple[Network, Session, int]:
    blueprint = Blueprint(job.model, job.classes, init=init, is_multi_label=job.is_multi_label)
    with seeded(job.seed, _BUILD):
        network = on_device(job.method.network(replace(blueprint, stored=state.architecture)))
        if state.history:
            log.info("Going on after epoch %d", len(state.history))
            network.load_state_dict(state.weights)
        distributed.broadcast(network.state_dict().values())
        session, steps = open_session(job, network)
        if not state.history:
            if trunk := network.frozen_trunk():
                _standardise(network, trunk, session)
            network.constrain(is_first=True)
            network.start(partial(outputs_of, network, session.train), session.train_labels)
            job.method.start(network, session)
    return network, session, steps


def _run_epoch(
    job: TrainingJob,
    network: Network,
    parallel: nn.Module | None,
    optimizer: Optimizer,
    session: Session,
    epoch: int,
    steps: int,
    advance: Callable[[float], None],
) -> dict[str, float]:
    totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=distributed.device()))
    with _tuned(network.train(), job.settings.compile):
        for step, batch in enumerate(session.batches(epoch), start=epoch * steps):
            lr = learning_rate(job.settings, step, job.settings.epochs * steps)
            for group in optimizer.param_groups:
                group["lr"] = lr * group["share"]
            batch.progress = (step + 1) / (job.settings.epochs * steps)
            losses = take_step(job.method, job.settings, network, optimizer, batch, (job.seed, _STEP, step), parallel)
            for name, loss in losses.items():
                totals[name] += batch.share * loss  # Read once per epoch, so a step never waits for the device.
            advance(1)
    terms = {f"loss_{name}": distributed.summed(total).item() / steps for name, total in totals.items()}
    return {"epoch": epoch + 1, "lr": lr, "loss": sum(terms.values()), **terms}


@contextmanager
def _tuned(network: Network, compiles: bool) -> Iterator[None]:
    """For the training steps alone, whose shapes repeat. torch keeps what it compiled from epoch to epoch."""
    nets = [module.net for module in network.modules() if compiles and isinstance(module, Backbone)]
    was_tuning, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        with replaced({net: torch.compile(net.forward, dynamic=False) for net in nets}):
            yield
    finally:
        torch.backends.cudnn.benchmark = was_tuning


def _require_finite(loss: float, checkpoint_path: Path, epoch: int) -> None:
    if not math.isfinite(loss):
        raise distributed.SharedError(
            f"{checkpoint_path.parent}: the loss is not finite in epoch {epoch + 1}. "
            "Lower train.lr, or set train.clip_norm, and train into a new folder."
        )


@torch.no_grad()
def _standardise(network: Network, trunk: Backbone, session: Session) -> None:
    some = session.train.subset(slice(None, None, math.ceil(len(session.train) / _STANDARDISED_ON)))
    cached = torch.cat(list(some.batches(network.device)))
    if isinstance(trunk, SideBySide):
        trunk.balance(cached)
    for module in network.modules():
        if isinstance(module, Standardise) and not module.is_fixed:
            module.fit(trunk(cached))


def _validate(network: Network, session: Session) -> dict[str, float]:
    outputs, right, loss = outputs_of(network, session.val, "Validating"), [], 0.0
    for rows in chunks(outputs.count, network.num_classes):
        logits, labels = outputs.rows(rows).logits, session.val_labels[rows]
        right.append(network.task.decisions(logits, labels)["correct"])
        loss += network.criterion(logits, labels).item() * len(labels) / outputs.count
    return {"val_accuracy": torch.cat(right).double().mean().item(), "val_loss": loss}
