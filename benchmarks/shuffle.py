"""`python -m benchmarks.shuffle PATH`: what the pooled shuffle costs in validation loss on PushT.

The task is that of examples/pusht.py. The models of several seeds train side by side, and a seed
starts from the same weights under every order, so that losses can be compared in pairs.
"""

import itertools
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import torch

from containers import Field, open_store
from dataloader import Dataset, SeqDataLoader, compute_statistics, split_sequences
from dataloader.graph.node import Request
from dataloader.runtime.cache.sizing import BOOKKEEPING_PER_ROW
from dataloader.transforms import Normalizer

OFFSETS: dict[str, Any] = {"keypoint": [-1, 0], "state": [-1, 0], "action": range(8)}
POOLS = (512, 2560, 3072, 8192)  # 2,560 is about a tenth of the data
WIDTH, EPOCHS = 128, 10
SIDE_BY_SIDE = 4


class Windows(NamedTuple):
    inputs: torch.Tensor
    targets: torch.Tensor
    is_real: torch.Tensor  # 0 where a target is padding


def load(store: Any, sequences: Any, normalizer: Normalizer) -> Windows:
    with SeqDataLoader(
        store,
        int(np.sum(store.lengths)),
        keys=list(OFFSETS),
        offsets=OFFSETS,
        pad="edge",
        sequences=sequences,
        shuffle=False,
        num_workers=0,
        device="cpu",
        device_transform=normalizer,
    ) as loader:
        [batch] = loader
    inputs = torch.cat([batch.keypoint.flatten(1), batch.state.flatten(1)], 1)
    is_real = ~batch["window_info/is_pad/action"][..., None].expand_as(batch.action)
    return Windows(inputs.float(), batch.action.flatten(1).float(), is_real.flatten(1).float())


class Order(NamedTuple):
    pool: int | None = None
    whole_runs: bool = False

    def of(self, size: int, seed: int, epoch: int) -> np.ndarray:
        """As if the windows had 8 pictures each, which is what the pool would have to hold."""
        windows = Dataset.from_indexable(range(size)).window(8, pad="edge")
        node = windows.shuffle(seed, buffer_size=self.pool, whole_runs=self.whole_runs)._node
        return node.redirect(Request.of(np.arange(size), epoch)).positions


class Training(NamedTuple):
    batch_size: int
    rate: float
    sgd: bool
    epochs: int

    def optimizer(self, models: torch.nn.Module) -> torch.optim.Optimizer:
        if self.sgd:
            return torch.optim.SGD(models.parameters(), self.rate, momentum=0.9)
        return torch.optim.Adam(models.parameters(), self.rate, fused=True)


class Models(torch.nn.Module):
    """An MLP for each seed, initialised as `torch.nn.Linear` does."""

    def __init__(self, seeds: range, inputs: int, outputs: int) -> None:
        super().__init__()
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        self.weights, self.biases = torch.nn.ParameterList(), torch.nn.ParameterList()
        for fan_in, fan_out in itertools.pairwise([inputs, WIDTH, WIDTH, outputs]):
            draws = [torch.rand(fan_in + 1, fan_out, generator=each) for each in generators]
            values = (2 * torch.stack(draws) - 1) / fan_in**0.5
            self.weights.append(values[:, 1:].clone())
            self.biases.append(values[:, :1].clone())

    def forward(self, windows: Windows, rows: torch.Tensor) -> torch.Tensor:
        """Each model's mean squared error on its own line of `rows`."""
        values, targets, is_real = (
            part.index_select(0, rows.flatten()).unflatten(0, rows.shape) for part in windows
        )
        for number, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            values = torch.baddbmm(bias, values.relu_() if number else values, weight)
        return ((values - targets).square() * is_real).sum((1, 2)) / is_real.sum((1, 2))


def validation_losses(
    train: Windows, held_out: Windows, order: Order, seeds: range, training: Training
) -> np.ndarray:
    size, batch, epochs = len(train.inputs), training.batch_size, training.epochs
    models = Models(seeds, train.inputs.shape[1], train.targets.shape[1])
    optimizer = training.optimizer(models)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * (size // batch))
    for epoch in range(epochs):
        orders = torch.from_numpy(np.stack([order.of(size, seed, epoch) for seed in seeds]))
        for rows in orders[:, : size - size % batch].split(batch, 1):
            optimizer.zero_grad()
            models(train, rows).sum().backward()
            optimizer.step()
            schedule.step()
    with torch.no_grad():
        return models(held_out, torch.arange(len(held_out.inputs)).expand(len(seeds), -1)).numpy()


class Blank:
    """Frames that cost nothing to decode, but are large enough for the cache to keep."""

    def __init__(self, lengths: np.ndarray) -> None:
        self.lengths, self.schema = lengths, {"image": Field((16, 16), np.uint8)}

    def read(self, frames: np.ndarray, keys: Any = None, out: Any = None) -> Any:
        out["image"][...] = 0
        return out


def decodes(lengths: np.ndarray, order: Order, cached_frames: int) -> float:
    """Per window of 8, in a first epoch: a later one would find part of so little data cached."""
    store: Any = Blank(lengths)
    cache_size = cached_frames * (16 * 16 + BOOKKEEPING_PER_ROW)
    pool: dict[str, Any] = {
        "shuffle_buffer_size": order.pool,
        "shuffle_whole_runs": order.whole_runs,
    }
    with SeqDataLoader(store, 32, 8, **pool, cache_size=cache_size, num_workers=0) as loader:
        windows = sum(batch.batch_size for batch in loader)
        return loader.stats()["frames_decoded"] / windows


@click.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@click.option("--seeds", type=click.IntRange(2), default=48, show_default=True)
@click.option(
    "--rate",
    type=click.FloatRange(0, min_open=True),
    default=0.01,
    show_default=True,
    help="The learning rate, before its cosine decay.",
)
@click.option("--batch-size", type=click.IntRange(1), default=256, show_default=True)
@click.option("--sgd", is_flag=True, help="SGD with momentum in place of Adam.")
@click.option("--pool", "pools", type=click.IntRange(1), multiple=True, default=POOLS)
@click.option("--smoke", is_flag=True, help="One pool, epoch and pair of seeds, to see it work.")
def main(path: Path, seeds: int, pools: tuple[int, ...], smoke: bool, **settings: Any) -> None:
    """Train on the PushT zarr at PATH under the uniform shuffle and several pools."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # Adam's moments for dead units would slow every step
    pools, epochs, seeds = (pools[:1], 1, 2) if smoke else (pools, EPOCHS, seeds)
    how = Training(**settings, epochs=epochs)
    store = open_store(path)
    training, validation = split_sequences(store, validation=0.1, seed=0)
    normalizer = Normalizer(compute_statistics(store, list(OFFSETS), sequences=training))
    train, held_out = load(store, training, normalizer), load(store, validation, normalizer)
    size, lengths = len(train.inputs), np.asarray(store.lengths)[training]
    groups = [range(seeds)[first : first + SIDE_BY_SIDE] for first in range(0, seeds, SIDE_BY_SIDE)]

    def losses(order: Order) -> np.ndarray:
        return np.concatenate([validation_losses(train, held_out, order, g, how) for g in groups])

    uniform = losses(Order())
    click.echo(f"uniform: loss {uniform.mean():.4f}, from {size:,} windows and {seeds} seeds")
    for pool, whole_runs in itertools.product(pools, [False, True]):
        pooled, cached = losses(order := Order(pool, whole_runs)), int(1.3 * pool)
        ratio = pooled.mean() / uniform.mean()
        error = (pooled - ratio * uniform).std(ddof=1) / uniform.mean() / seeds**0.5
        click.echo(
            f"pool {pool:,}{' of whole runs' * whole_runs}: {pool / size:.0%} of the windows; "
            f"loss {pooled.mean():.4f}, {ratio - 1:+.1%} (standard error {error:.1%}); "
            f"{decodes(lengths, order, cached):.2f} decodes per window with {cached:,} frames "
            f"cached (uniform {decodes(lengths, Order(), cached):.2f})"
        )


if __name__ == "__main__":
    main()
