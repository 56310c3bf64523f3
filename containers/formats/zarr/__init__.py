"""diffusion_policy's replay buffer: `data/<key>` has all episodes, cut by `meta/episode_ends`."""
