"""The one training loop."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor
from torch.optim import LBFGS, Optimizer

from finegrain.files.errors import InputError, RunError
from finegrain.files.progress import log, progress
from finegrain.images.batches import Batch
from finegrain.methods.base import Session
from finegrain.models.blueprint import Blueprint
from finegrain.models.heads import Standardise
from finegrain.models.inputs import outputs_of
from finegrain.models.network import Classifier, Network
from finegrain.training.checkpoints import Checkpoint
from finegrain.training.data import TrainingJob, open_session
from finegrain.training.optimizers import build_optimizer, learning_rate, weight_penalty

_BUILD, _EPOCH, _STEP, _FINISH = range(10, 14)


def get_accelerator() -> Accelerator:
    accelerator = Accelerator()
    if accelerator.num_processes > 1:
        raise InputError("finegrain trains in one process. Start it without `accelerate launch` or `torchrun`.")
    return accelerator


def on_device(network: Network) -> Network:
    """Convolutions run faster with the channels last, which is how the store holds images too."""
    return network.to(get_accelerator().device, memory_format=torch.channels_last)  # type: ignore[call-overload]


@contextmanager
def seeded(*seed: int) -> Iterator[None]:
    """Seeds torch's own generators, which layers draw from, and puts the caller's state back afterwards."""
    with torch.random.fork_rng(devices=[torch.cuda.current_device()] if torch.cuda.is_available() else []):
        torch.manual_seed(int(np.random.default_rng(seed).integers(2**63)))
        yield


def train_network(job: TrainingJob, init: Classifier | None, checkpoint_path: Path) -> tuple[Network, Checkpoint]:
    """Train, or go on from the checkpoint. Returns the network with the chosen epoch's weights."""
    accelerator, method, settings = get_accelerator(), job.method, job.settings
    state = Checkpoint.load(checkpoint_path) if checkpoint_path.exists() else Checkpoint()
    blueprint = Blueprint(job.model, job.split.classes, init=init, is_multi_label=job.split.is_multi_label)
    with seeded(job.seed, _BUILD):
        network = on_device(method.network(replace(blueprint, stored=state.architecture)))
        if state.history:
            log.info("Going on after epoch %d", len(state.history))
            network.load_state_dict(state.weights)
        session, steps = open_session(job, network)
        if not state.history:
            if network.frozen_trunk():
                _standardise(network, session)
            network.constrain(is_first=True)
            method.start(network, session)
    optimizer = build_optimizer(on_device(network), settings)
    state.restore(optimizer)

    with progress("Training", settings.epochs * steps) as advance:
        advance(len(state.history) * steps)
        for epoch in range(len(state.history), settings.epochs):
            started = time.perf_counter()
            totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=accelerator.device))
            with seeded(job.seed, _EPOCH, epoch):
                network.train()
                for step, batch in enumerate(session.batches(epoch), start=epoch * steps):
                    lr = learning_rate(settings, step, settings.epochs * steps)
                    for group in optimizer.param_groups:
                        group["lr"] = lr
                    for name, loss in _step(job, network, optimizer, accelerator, batch, step).items():
                        totals[name] += loss  # Read once per epoch, so a step never waits for the device.
                    network.constrain(is_first=False)
                    method.after_step(network, batch)
                    advance(1)
                terms = {f"loss_{name}": total.item() / steps for name, total in totals.items()}
                if not math.isfinite(sum(terms.values())):
                    raise RunError(
                        f"{checkpoint_path.parent}: the loss is not finite in epoch {epoch + 1}. "
                        "Lower train.lr, or set train.clip_norm, and train into a new folder."
                    )
                if method.after_epoch(network, epoch, session):
                    optimizer, state.chosen_epoch = build_optimizer(on_device(network), settings), 0
            row = {"epoch": epoch + 1, "lr": lr, "loss": sum(terms.values()), **terms, **_validate(network, session)}
            state.history.append(row | {"seconds": time.perf_counter() - started})
            # Of equally accurate epochs the later wins, as it has had more of the method's training.
            best = state.history[state.chosen_epoch - 1]["val_accuracy"] if state.chosen_epoch else 0
            if settings.checkpoint == "last" or row["val_accuracy"] >= best:
                state.choose(network)
            if epoch + 1 < settings.epochs:
                state.save(checkpoint_path, network, optimizer)
            log.info(
                "  epoch %d/%d: loss %.3f, val accuracy %.3f",
                epoch + 1,
                settings.epochs,
                row["loss"],
                row["val_accuracy"],
            )

    network.load_state_dict(state.chosen)
    with seeded(job.seed, _FINISH):
        train, val = (partial(outputs_of, network, inputs) for inputs in (session.train, session.val))
        network.finish(train, val, session.val_labels)
        method.finish(network, session)
    return network.eval(), state


def _step(
    job: TrainingJob, network: Network, optimizer: Optimizer, accelerator: Accelerator, batch: Batch, step: int
) -> dict[str, Tensor]:
    settings, device = job.settings, accelerator.device
    has_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    is_mixed = settings.precision == "bf16" or (settings.precision == "auto" and has_bf16 and batch.images.ndim > 2)
    terms: dict[str, Tensor] = {}

    def backward() -> Tensor:
        optimizer.zero_grad(set_to_none=True)  # A parameter with no gradient is left alone, decay and all.
        with torch.autocast(device.type, torch.bfloat16, enabled=is_mixed):
            losses = job.method.losses(network, batch, np.random.default_rng((job.seed, _STEP, step)))
        if isinstance(optimizer, LBFGS):
            losses["weight_decay"] = weight_penalty(network, settings.weight_decay)
        total = torch.stack([loss.float() for loss in losses.values()]).sum()
        accelerator.backward(total)
        terms.update({name: loss.detach() for name, loss in losses.items()})
        return total.detach()

    if isinstance(optimizer, LBFGS):
        optimizer.step(backward)
        optimizer.state.clear()
    else:
        backward()
        if settings.clip_norm:
            accelerator.clip_grad_norm_(network.parameters(), settings.clip_norm)
        optimizer.step()
    return terms


def _standardise(network: Network, session: Session) -> None:
    features = torch.cat(list(session.train.batches(network.device)))
    for module in network.modules():
        if isinstance(module, Standardise) and not module.is_fixed:
            module.fit(features)


def _validate(network: Network, session: Session) -> dict[str, float]:
    logits = outputs_of(network, session.val, "Validating").logits
    correct = (logits > 0 if network.is_multi_label else logits.argmax(dim=1)) == session.val_labels
    return {
        "val_accuracy": correct.double().mean().item(),
        "val_loss": network.criterion(logits, session.val_labels).item(),
    }
