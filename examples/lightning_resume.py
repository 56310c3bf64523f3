"""Train with Lightning, whose checkpoints hold the loader's state. Run it again to resume.

python examples/lightning_resume.py demo-data run 30   # stops in the middle of an epoch
python examples/lightning_resume.py demo-data run 60   # goes on with the very next batch
"""

import sys
from pathlib import Path

import lightning
import torch

from dataloader import SeqDataLoader

data, folder, steps = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])


def jitter(window, rng):
    window.obs.camera += rng.normal(0, 0.01, window.obs.camera.shape)
    return window


class NextPosition(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(9, 3)

    def train_dataloader(self):
        # Made here, the loader finds the ranks that Lightning has set up.
        return SeqDataLoader(data, 16, 4, keys="obs/camera", transform=jitter, device=self.device)

    def training_step(self, batch):
        past, future = batch.obs.camera[:, :3], batch.obs.camera[:, 3]
        return torch.nn.functional.mse_loss(self.linear(past.flatten(1)), future)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.02)


torch.manual_seed(0)
model = NextPosition()
saver = lightning.pytorch.callbacks.ModelCheckpoint(
    folder, "latest", every_n_train_steps=1, enable_version_counter=False
)
trainer = lightning.Trainer(max_steps=steps, callbacks=saver, logger=False, devices=1)
checkpoint = folder / "latest.ckpt"
trainer.fit(model, ckpt_path=checkpoint if checkpoint.exists() else None, weights_only=True)
print(f"\nstep {trainer.global_step}: bias {model.linear.bias.tolist()}")
