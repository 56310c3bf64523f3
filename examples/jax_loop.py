"""Predict the camera's next position with JAX. Without a device, batches are NumPy arrays.

python examples/jax_loop.py demo-data
"""

import sys

import jax
import jax.numpy as jnp

from dataloader import SeqDataLoader


@jax.jit
def step(weights, camera):
    def error(weights):
        return jnp.mean((camera[:, :3].reshape(-1, 9) @ weights - camera[:, 3]) ** 2)

    loss, gradient = jax.value_and_grad(error)(weights)
    return weights - 0.01 * gradient, loss


weights = jnp.zeros((9, 3))
# drop_last keeps all batches one shape, so `step` is compiled once.
with SeqDataLoader(sys.argv[1], 16, 4, keys="obs/camera", drop_last=True) as loader:
    for epoch in range(4):
        losses = []
        for batch in loader:
            weights, loss = step(weights, batch.obs.camera)
            losses.append(loss)
        print(f"epoch {epoch}: loss {jnp.mean(jnp.stack(losses)):.4f}")
