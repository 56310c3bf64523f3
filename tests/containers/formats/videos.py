"""Videos and LeRobot data sets in which each picture shows its number, in black and white."""

import json
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import av
import imagecodecs
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

B_FRAMES = {"x264-params": "keyint=12:bframes=3:b-adapt=0:scenecut=0"}
FRONT, WRIST = "observation.images.front", "observation.images.wrist"


def picture(number, height=64, width=80):  # x265 corrupts memory on narrower ones
    """Sixteen blocks, one for each bit, which any lossy codec keeps."""
    bits = (number >> np.arange(16) & 1).reshape(4, 4).astype(np.uint8) * 255
    return bits[np.arange(height) * 4 // height][:, np.arange(width) * 4 // width, None].repeat(
        3, 2
    )


def numbers(pictures):
    height, width = pictures.shape[-3:-1]
    rows, columns = (np.arange(1, 8, 2) * side // 8 for side in (height, width))
    bits = pictures[..., rows[:, None], columns, 1] > 127
    return (bits.reshape(*bits.shape[:-2], 16) @ (1 << np.arange(16))).tolist()


def write_video(*args, **options):
    """In a thread of its own: as root, SVT-AV1 gives its caller real-time priority for good.

    Later tests' processes would inherit that, and torch's spinning threads then lock all cores.
    """
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_write_video, *args, **options).result()


def _write_video(
    path,
    frames=40,
    codec="libx264",
    options=B_FRAMES,
    *,
    stamps=None,
    rate=25,
    pixels="yuv420p",
    audio=False,
    muxer=None,
    **settings,
):
    """`frames` is a count, or has numbers, arrays or PyAV's frames. `stamps` count in frames."""
    path.parent.mkdir(parents=True, exist_ok=True)
    frames = [_frame(each) for each in (range(frames) if isinstance(frames, int) else frames)]
    with av.open(str(path), "w", options=muxer or {}) as container:
        sound = container.add_stream("aac", rate=8000, layout="mono") if audio else None
        stream = container.add_stream(codec, rate=rate, options=dict(options))
        shape = {"height": frames[0].height, "width": frames[0].width, "pix_fmt": pixels}
        for name, value in {**shape, "thread_count": 1, **settings}.items():
            setattr(stream.codec_context, name, value)
        for frame, stamp in zip(frames, stamps or range(len(frames)), strict=True):
            frame.pts, frame.time_base = stamp, 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if sound:  # longer than the pictures
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 24_000), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux([*sound.encode(silence), *sound.encode()])
    return path


def copy_video(source, path, part):
    """A slice of the packets, with the first at time 0, as `ffmpeg -c copy` cuts."""
    with av.open(str(source)) as old, av.open(str(path), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0], opaque=True)
        chosen = [packet for packet in old.demux(video=0) if packet.size][part]
        start = chosen[0].pts
        for packet in chosen:
            packet.pts, packet.dts, packet.stream = packet.pts - start, packet.dts - start, stream
            new.mux(packet)
    return path


def join_videos(sources, path):
    """Their packets end to end, under the first one's header."""
    with av.open(str(path), "w") as new:
        stream, start = None, 0
        for source in sources:
            with av.open(str(source)) as old:
                stream = stream or new.add_stream_from_template(old.streams.video[0], opaque=True)
                for packet in [packet for packet in old.demux(video=0) if packet.size]:
                    packet.pts, packet.dts = packet.pts + start, packet.dts + start
                    end, packet.stream = packet.pts + packet.duration, stream
                    new.mux(packet)
            start = end
    return path


def _frame(value):
    value = picture(value) if isinstance(value, int) else value
    if isinstance(value, np.ndarray):
        return av.VideoFrame.from_ndarray(value, "rgb24" if value.ndim == 3 else "gray16le")
    return value


def decoded(path, stream=0):
    """Every frame, by PyAV alone."""
    with av.open(str(path)) as container:
        for frame in container.decode(video=stream):
            yield np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))


def packets(path):
    """Place and size of each, in the file's order."""
    with av.open(str(path)) as container:
        return [(each.pos, each.size) for each in container.demux(video=0) if each.size]


def damage_first_key_frame(path):
    (start, size), data = packets(path)[0], path.read_bytes()
    path.write_bytes(data[:start] + bytes(size) + data[start + size :])


def shown(camera, index):
    """The number in the picture of a row of `write_lerobot`."""
    return index + 1000 * (camera == WRIST)


def write_lerobot(root, version="v3.0", lengths=(5, 3, 7, 4), cameras=None, images=False, fps=10):
    """`cameras` gives the episodes in each v3 video file. A v3 table has two."""
    cameras = {FRONT: 3, WRIST: 2} if cameras is None else cameras
    is_joined, edges = version == "v3.0", np.cumsum([0, *lengths]).tolist()
    tables = [_table(n, edges[n], length, fps, images) for n, length in enumerate(lengths)]
    episodes = [
        {"episode_index": n, "length": length, "tasks": [f"task {n % 2}"]}
        for n, length in enumerate(lengths)
    ]
    for first in range(0, len(lengths), 1 + is_joined):
        name = f"file-{first // 2:03d}" if is_joined else f"episode_{first:06d}"
        table = pa.concat_tables(tables[first : first + 1 + is_joined])
        write_table(root / f"data/chunk-000/{name}.parquet", table, max(4, len(table) // 4))
    if is_joined:
        template = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
    else:
        template = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
    for key, per_file in cameras.items():
        per_file = per_file if is_joined else 1
        for file, first in enumerate(range(0, len(lengths), per_file)):
            stop = min(first + per_file, len(lengths))
            name = template.format(
                video_key=key, chunk_index=0, episode_chunk=0, file_index=file, episode_index=file
            )
            frames = [picture(shown(key, n), 16, 16) for n in range(edges[first], edges[stop])]
            write_video(root / name, frames, rate=fps)
            for n in range(first, stop) if is_joined else ():
                episodes[n] |= {
                    "data/chunk_index": 0,
                    "data/file_index": n // 2,
                    f"videos/{key}/chunk_index": 0,
                    f"videos/{key}/file_index": file,
                    f"videos/{key}/from_timestamp": (edges[n] - edges[first]) / fps,
                    f"videos/{key}/to_timestamp": (edges[n + 1] - edges[first]) / fps,
                }
    tasks = [{"task_index": n, "task": f"task {n}"} for n in (1, 0)]
    (root / "meta").mkdir()
    if is_joined:
        write_table(
            root / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(episodes)
        )
        table = pa.Table.from_pylist(tasks).rename_columns(["task_index", "__index_level_0__"])
        write_table(root / "meta/tasks.parquet", table)
    else:
        for name, rows in ("episodes", episodes), ("tasks", tasks):
            (root / f"meta/{name}.jsonl").write_text("".join(json.dumps(r) + "\n" for r in rows))
    dtypes = dict.fromkeys(tables[0].column_names, "float32") | dict.fromkeys(cameras, "video")
    dtypes |= {"image": "image"} if images else {}
    info = {
        "codebase_version": version,
        "fps": fps,
        "total_episodes": len(lengths),
        "splits": {"train": "0:3", "val": "3:4"},
        "video_path": template,
        "features": {key: {"dtype": dtype} for key, dtype in dtypes.items()},
    }
    (root / "meta/info.json").write_text(json.dumps(info))
    return root


def _table(episode, start, length, fps, images):
    frames = np.arange(length)
    columns = {
        "action": pa.array([[episode, n] for n in range(length)], pa.list_(pa.float32(), 2)),
        "timestamp": np.float32(frames / fps),
        "episode_index": np.full(length, episode),
        "index": start + frames,
        "task_index": np.full(length, episode % 2),
    }
    if images:
        files = [imagecodecs.png_encode(picture(start + n)) for n in range(length)]
        columns["image"] = [{"bytes": data, "path": "frame.png"} for data in files]
    return pa.table(columns)


def write_table(path, table, group=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=group)
