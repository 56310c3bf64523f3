"""Predict the next 8 actions of PushT from two steps of key points and state.

python examples/pusht.py pusht_cchi_v7_replay.zarr

The data is that of Diffusion Policy (Chi et al., 2023), whose repository links to it as pusht.zip.
It is read from its zarr as it is, which needs the extra "zarr".
"""

import sys

import torch
from torch import nn

from containers import open_store
from dataloader import SeqDataLoader, compute_statistics, split_sequences
from dataloader.transforms import Normalizer

store = open_store(sys.argv[1])
offsets = {"keypoint": [-1, 0], "state": [-1, 0], "action": range(8)}
train, validation = split_sequences(store, validation=0.1, seed=0)
normalizer = Normalizer(compute_statistics(store, list(offsets), sequences=train))
device = "cuda" if torch.cuda.is_available() else "cpu"


def batches(sequences):
    options = {"keys": list(offsets), "offsets": offsets, "pad": "edge", "sequences": sequences}
    return SeqDataLoader(store, 256, **options, device=device, device_transform=normalizer)


torch.manual_seed(0)
model = nn.Sequential(
    nn.Linear(46, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 16)
).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)


def predict(batch):
    inputs = torch.cat([batch.keypoint.flatten(1), batch.state.flatten(1)], 1)
    return model(inputs).view_as(batch.action)


def errors(batch, predicted):
    """Of the real actions only, not of the padding past an episode's end."""
    return (predicted - batch.action).square()[~batch["window_info/is_pad/action"]]


with batches(train) as training, batches(validation) as held_out:
    for epoch in range(5):
        for batch in training:
            optimizer.zero_grad()
            errors(batch, predict(batch)).mean().backward()
            optimizer.step()
        with torch.no_grad():
            loss = torch.cat([errors(batch, predict(batch)) for batch in held_out]).mean()
        print(f"epoch {epoch}: validation loss {loss:.4f}")
    # The mean action is 0 once normalised.
    print(f"predicting the mean: loss {torch.cat([errors(b, 0) for b in held_out]).mean():.4f}")
