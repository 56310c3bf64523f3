"""Opening a video with PyAV, and naming the file in what goes wrong."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from containers.errors import DataError, MissingFileError, import_extra

# FFmpeg reports damage by other numbers of the system, such as EPERM and EIO.
_NO_DAMAGE = (errno.EACCES, errno.EMFILE, errno.ENFILE, errno.ESTALE, errno.ETIMEDOUT)


@contextmanager
def as_data_errors(path: str) -> Iterator[Any]:
    """Gives PyAV."""
    av = import_extra("av", "video", "video")
    try:
        yield av
    except FileNotFoundError:
        raise MissingFileError(f"{path} is missing") from None
    except (DataError, MemoryError):
        raise
    except (av.FFmpegError, ValueError) as error:
        if getattr(error, "errno", None) in _NO_DAMAGE:
            raise
        cause = getattr(error, "strerror", error)
        raise DataError(f"cannot decode {path}: {cause}") from error


def major_version(av: Any) -> int:
    return int(av.__version__.partition(".")[0])


def open_stream(av: Any, path: str, number: int) -> tuple[Any, Any]:
    """The container and its video stream of that number, not counting cover pictures."""
    # A playlist under a video's name must not reach the network. Given as `options`, this would
    # crash PyAV 14 on files whose header lists no streams.
    only_files = {"protocol_whitelist": "file"}
    # Tags need not be UTF-8. PyAV 19 accepts any, and no longer has the argument.
    any_tags = {"metadata_errors": "ignore"} if major_version(av) < 19 else {}
    container = av.open(path, container_options=only_files, **any_tags)
    streams = [
        s for s in container.streams.video if "attached_pic" not in (s.disposition.name or "")
    ]
    if number >= len(streams) or streams[number].codec_context is None:
        container.close()
        raise ValueError(f"it has {len(streams)} video streams, and no decodable stream {number}")
    streams[number].codec_context.thread_count = 1  # threads would decode frames past the target
    return container, streams[number]
