"""Estimate depth from colour in a plain PyTorch loop.

framefeed demo --keep demo-data && python examples/plain_loop.py demo-data
"""

import sys

import torch

from dataloader import SeqDataLoader


def flip(window, rng):
    """Runs in the workers. One draw serves colour and depth."""
    return window[:, :, ::-1] if rng.random() < 0.5 else window


def to_floats(batch, rng):
    """Runs on the device, so that bytes cross the bus and not floats."""
    rgb, depth = batch.obs.rgb[:, 0, ::4, ::4], batch.obs.depth[:, :, ::4, ::4]
    return {"rgb": rgb.permute(0, 3, 1, 2) / 255, "metres": depth.float() / 1000}


torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = torch.nn.Sequential(
    torch.nn.Conv2d(3, 16, 5, padding=2), torch.nn.ReLU(), torch.nn.Conv2d(16, 1, 5, padding=2)
).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

with SeqDataLoader(
    sys.argv[1],
    batch_size=16,
    keys=["obs/rgb", "obs/depth"],
    transform=flip,
    device_transform=to_floats,
    device=device,
) as loader:
    for epoch in range(4):
        losses = []
        for batch in loader:
            loss = torch.nn.functional.mse_loss(model(batch.rgb), batch.metres)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        print(f"epoch {epoch}: loss {torch.stack(losses).mean():.4f}")
