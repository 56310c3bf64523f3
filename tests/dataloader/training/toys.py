"""Small models and runs. Scripts in other processes import this too."""

import torch
from torch import nn

from dataloader import SeqDataLoader
from dataloader.training import Hook, Trainer
from tests.support import CodedStore


def copies(model, batch):
    return nn.functional.mse_loss(model(batch), batch)


def one_weight(hooks=(), batches=4, step=copies, out_dir=None, rate=0.001, **options):
    """One weight from 0, which should become 1; the numbers from 0 in threes, the last alone."""
    nn.init.zeros_((model := nn.Linear(1, 1, bias=False)).weight)
    data = options.pop("loader", None)
    data = torch.arange(3.0 * batches - 2)[:, None].split(3) if data is None else data
    optimizer = torch.optim.SGD(model.parameters(), rate)
    return Trainer(model, optimizer, step, data, out_dir, hooks, **options)


def weight(trainer):
    return trainer.model.weight.item()


def weights(trainer):
    return {key: value.tolist() for key, value in trainer.model.state_dict().items()}


def noting(notes, what=lambda trainer: trainer.iteration, **settings):
    return Hook(lambda trainer: notes.append(what(trainer)), **settings)


def losses_of(trainer, until=(1, "epoch")):
    trainer.add_hook(noting(losses := [], lambda trainer: trainer.metric("training/loss")))
    trainer.fit(until)
    return losses


def predicts(model, batch):
    errors = model(batch.action[:, 0] / 10) - batch.id / 5000
    return {"loss": errors.square().mean(), "count": len(errors), "worst": errors.abs().max()}


def windows(batch_size=4, **options):
    options = {"num_workers": 0, "keys": ["action", "id"]} | options
    return SeqDataLoader(
        CodedStore(options.pop("lengths", (5, 1, 9, 3, 12))), batch_size, **options
    )


def network(loader, out_dir=None, hooks=(), dropout=0.3, step=predicts, seed=0, **options):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Dropout(dropout), nn.Linear(8, 1))
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    return Trainer(model, optimizer, step, loader, out_dir, hooks, **options)


def events(path):
    """Tag -> [(step, value)], of an event file or of a folder as TensorBoard shows it."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    found = EventAccumulator(str(path), {"histograms": 0}).Reload()
    readers = {"scalars": found.Scalars, "histograms": found.Histograms, "images": found.Images}
    return {
        tag: [(event.step, getattr(event, "value", event)) for event in read(tag)]
        for kind, read in readers.items()
        for tag in found.Tags()[kind]
    }


def names_in(folder):
    """Its checkpoints; a link with its target."""
    return {
        path.name[5:-4] + (f" -> {path.readlink().name[5:-4]}" if path.is_symlink() else "")
        for path in (folder / "checkpoints").iterdir()
    }
