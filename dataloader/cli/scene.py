"""The demo's data set: balls that bounce on a chequered floor, filmed by a circling camera."""

import json
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

_SEQUENCES, _FRAMES, _FPS = 8, 48, 24
_HEIGHT, _WIDTH, _FOCAL = 120, 160, 150.0
_RADIUS, _FAR = 0.35, 12.0  # metres
_COLOURS = np.array([[0.9, 0.2, 0.2], [0.2, 0.75, 0.3], [0.2, 0.4, 0.9]])
_SKY = np.array([0.7, 0.82, 0.95])
_SUN = np.array([0.36, 0.48, 0.8])


def record(root: Path) -> None:
    """Write per-frame containers, with JPEG colour and 16-bit PNG depth in millimetres."""
    for folder in ("containers", "rgb", "depth"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for number in tqdm(range(_SEQUENCES * _FRAMES), desc="Rendering", unit=" frames", leave=False):
        sequence, frame = divmod(number, _FRAMES)
        camera, balls = _poses(sequence, frame / _FPS)
        rgb, depth = _render(camera, balls)
        name = f"{sequence:06d}_{frame:06d}"
        (root / f"rgb/{name}.jpg").write_bytes(cv2.imencode(".jpg", rgb[..., ::-1])[1].tobytes())
        (root / f"depth/{name}.png").write_bytes(cv2.imencode(".png", depth)[1].tobytes())
        container = {
            "obs": {
                "rgb": f"../rgb/{name}.jpg",
                "depth": f"../depth/{name}.png",
                "camera": camera.tolist(),
                "balls": balls.tolist(),
            },
            "action": (_poses(sequence, (frame + 1) / _FPS)[0] - camera).tolist(),
            "time": frame / _FPS,
            "task": "circle the balls",
        }
        (root / f"containers/{name}.json").write_text(json.dumps(container))


def _poses(sequence: int, time: float) -> tuple[np.ndarray, np.ndarray]:
    """Where the camera and the balls are. The z axis points up."""
    rng = np.random.default_rng(sequence)
    angle = rng.uniform(0, 2 * np.pi) + rng.uniform(-0.6, 0.6) * time
    camera = np.array([3.5 * np.cos(angle), 3.5 * np.sin(angle), 1.6])
    orbit = rng.uniform(0, 2 * np.pi) + np.arange(3) * 2 * np.pi / 3 + time
    height = _RADIUS + 0.8 * np.abs(np.sin(rng.uniform(2, 4, 3) * time + rng.uniform(0, 3, 3)))
    return camera, np.stack([np.cos(orbit), np.sin(orbit), height], axis=1)


def _render(camera: np.ndarray, balls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One ray per pixel. Rays advance by 1 along the optical axis, so their reach is depth."""
    forward = np.array([0, 0, 0.5]) - camera
    forward /= np.linalg.norm(forward)
    right = np.cross(forward, [0, 0, 1])
    right /= np.linalg.norm(right)
    y, x = np.mgrid[:_HEIGHT, :_WIDTH].reshape(2, -1, 1)
    rays = (
        forward + (right * (x - _WIDTH / 2) + np.cross(forward, right) * (y - _HEIGHT / 2)) / _FOCAL
    )

    depth = np.minimum(camera[2] / np.maximum(-rays[:, 2], 1e-6), _FAR)
    floor = camera + rays * depth[:, None]
    shade = 0.55 + 0.3 * ((np.floor(floor[:, 0]) + np.floor(floor[:, 1])) % 2)
    colour = np.where(depth[:, None] < _FAR, shade[:, None], _SKY)
    lengths = np.einsum("ij,ij->i", rays, rays)
    for centre, paint in zip(balls, _COLOURS, strict=True):
        offset = centre - camera
        along = rays @ offset
        gap = along**2 - lengths * (offset @ offset - _RADIUS**2)
        reach = (along - np.sqrt(np.maximum(gap, 0))) / lengths
        hit = (gap > 0) & (reach < depth)
        depth[hit] = reach[hit]
        normal = (rays[hit] * reach[hit, None] - offset) / _RADIUS
        colour[hit] = paint * (0.35 + 0.65 * np.maximum(normal @ _SUN, 0))[:, None]
    millimetres = np.where(depth < _FAR, depth * 1000, 0)  # 0 means no return, as from a sensor
    return (
        (colour * 255).astype(np.uint8).reshape(_HEIGHT, _WIDTH, 3),
        millimetres.astype(np.uint16).reshape(_HEIGHT, _WIDTH),
    )
