"""What is in a video, from its packets: headers lie about counts and rates."""

import itertools
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from containers.codecs.video import h264
from containers.codecs.video.opening import as_data_errors, open_stream
from containers.codecs.video.packets import Listing, Packets
from containers.remembered import remembered
from containers.stamps import Stamp

_VERSION = 9
_MOST_SHARED = 1 << 20  # bytes of a timeline; a larger one is best kept by a decoder of its own
_TRIED = 250  # frames, within which most encoders that use B-frames have used one
_MOST_EARLY = 4  # frames that encoders store ahead of one that is shown before them

_Packet = tuple[int | None, bool, bool]  # its stamp, and whether it is a key frame, or hidden


@dataclass(frozen=True)
class Timeline:
    stamps: np.ndarray  # of the frames, sorted
    keys: np.ndarray  # stamps of the key frames; none if stamps cannot be trusted to find frames
    tick: float  # seconds in a unit of the stamps
    is_cut: bool  # the file has lost its end
    has_losses: bool  # its container reports lost data before that
    is_open_h264: bool  # H.264 with key frames that do not start afresh
    height: int
    width: int
    is_deep_grey: bool  # one channel of more than 8 bits, as for depth
    turns: int  # quarter turns anticlockwise that make it upright
    delay: int | None = None  # by the stamps, the most frames stored ahead of an earlier one
    lead: float = 0  # the seconds of packets before the first key frame, which give no frames
    packets: Packets | None = None  # if they can be decoded without the container

    @property
    def nbytes(self) -> int:
        return (2 + 2 * bool(self.packets)) * self.stamps.nbytes + 2 * self.keys.nbytes + 1000

    @cached_property
    def starts(self) -> np.ndarray:
        """The first frame of each group of pictures."""
        return self.stamps.searchsorted(self.keys if self.keys.size else [0])

    @property
    def has_long_groups(self) -> bool:
        return len(self.stamps) > 8 * len(self.starts)

    @cached_property
    def family(self) -> tuple[bytes, ...] | None:
        """Equal for files that one decoder serves in turn, since each read begins anew anyway.

        Only dav1d forgets all when it is flushed; other decoders keep a file's parameter sets.
        Even then FFmpeg keeps what one header states and the next does not, so those must agree.
        """
        if not (packets := self.packets) or packets.codec != "libdav1d" or not packets.header.size:
            return None
        if self.has_long_groups or self.nbytes > _MOST_SHARED:
            return None
        return packets.extradata.tobytes(), packets.colours.tobytes(), packets.header.tobytes()

    @cached_property
    def seconds(self) -> np.ndarray:
        return (self.stamps - self.stamps[0]) * self.tick

    @cached_property
    def step(self) -> float:
        """The usual seconds between frames, or 0 for a lone one."""
        return float(np.median(np.diff(self.seconds))) if len(self.stamps) > 1 else 0

    @cached_property
    def fps(self) -> float | None:
        """None if the rate varies."""
        if (steps := len(self.stamps) - 1) < 1:
            return None
        measured = steps / self.seconds[-1]
        for rate in (round(measured), round(measured * 1.001) / 1.001, measured):
            error = np.abs(self.seconds - np.arange(steps + 1) / (rate or measured)).max()
            # Stamps are rounded, to milliseconds in Matroska.
            if rate and error <= (0.25 / rate if rate == measured else min(self.tick, 1e-3)):
                return float(rate)
        return None


def load(path: str, stream: int) -> Timeline:
    """Kept in the cache folder, since finding it out reads the whole file."""

    def find() -> dict[str, Any]:
        facts = dict(vars(_scan(av, path, stream)))
        return facts | (packets._asdict() if (packets := facts.pop("packets")) else {})

    with as_data_errors(path) as av:
        stamp = Stamp([path], _VERSION)
        facts = dict(remembered("videos", (path, stream, av.__version__), stamp, find))
    listed = [facts.pop(name) for name in Packets._fields if name in facts]
    return Timeline(**facts, packets=Packets(*listed) if listed else None)


def _scan(av: Any, path: str, number: int) -> Timeline:
    container, stream = open_stream(av, path, number)
    with container, open(path, "rb") as file:
        listing = Listing(file, stream.codec_context)
        packets, first, headless = list[_Packet](), None, list[int]()
        end, codec = 0.0, stream.codec_context  # the end of any stream, in seconds
        is_cut = has_losses = is_open = False
        for packet in container.demux():
            if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                end = max(end, (stamp + (packet.duration or 0)) * float(packet.time_base))
            if packet.stream is not stream:
                continue
            if packet.size and (packets or packet.is_keyframe):  # a cut may start between them
                packets.append((packet.pts, packet.is_keyframe, packet.is_discard))
                listing.add(packet)
                has_losses, is_cut = has_losses or is_cut, packet.is_corrupt
                if packet.is_keyframe and codec.name == "h264" and not is_open:
                    is_open = not h264.is_closed_start(bytes(packet), codec.extradata)
            elif packet.size and packet.pts is not None and not packet.is_discard:
                headless.append(packet.pts)
            if first is None and packets:
                first = next(iter(packet.decode()), None)
        if first is None:
            raise ValueError("it has no frames")
        if is_cut and len(packets) > 1:  # VP9 would make a picture of half a packet
            packets.pop()
        rate = float(stream.guessed_rate or stream.average_rate or 25)
        is_cut |= end + max(0.2, 2 / rate) < _stated_end(container, stream, len(packets))
        tick, is_reordered = float(stream.time_base), bool(codec.has_b_frames)
        is_avi = container.format.name == "avi"
        if "matroska" in container.format.name and first.pts is not None:
            packets = _without_early(packets, first.pts)
    is_deep_grey = first.format.name.startswith("gray") and 8 < first.format.bits_per_pixel <= 16
    turns = round(first.rotation / 90) % 4
    facts = has_losses, is_open, first.height, first.width, is_deep_grey, turns
    stamps, is_key, is_discarded = map(np.array, zip(*packets, strict=True))
    # AVI gives stamps in the order of decoding.
    is_ordered = not (is_avi and is_reordered) and _give_the_order(stamps, is_key, is_discarded)
    delay = int((stamps.argsort() - np.arange(len(stamps))).max()) if is_ordered else None
    if not is_ordered or (
        is_reordered and not delay and _follow_decoding(av, path, number, is_key)
    ):
        count = max(int((~is_discarded).sum()) - _MOST_EARLY * (is_cut and is_reordered), 1)
        return Timeline(np.arange(count), np.zeros(0, np.int64), 1 / rate, is_cut, *facts)
    shown = np.sort(stamps[~is_discarded & (stamps >= min(first.pts, stamps[0]))])
    count = _count_before_hole(shown, is_cut) if is_reordered else len(shown)
    is_cut |= count < len(shown)
    is_plain = np.array_equal(stamps, shown) and not (is_cut or has_losses or is_open)
    listed = listing.tried(av, path, stamps, first) if is_plain else None
    keys, lead = np.sort(stamps[is_key]), float(shown[0] - min([shown[0], *headless])) * tick
    return Timeline(shown[:count], keys, tick, is_cut, *facts, delay, lead, listed)


def _without_early(packets: list[_Packet], start: int) -> list[_Packet]:
    """Matroska's stamps below 0 read as none. A cut leaves them after its first key frame."""
    stamps = [stamp for stamp, _, _ in packets]
    later = next((n for n, stamp in enumerate(stamps) if (stamp or start) > start), len(stamps))
    if stamps[0] != start or None in stamps[later:]:
        return packets
    return [packet for packet in packets if packet[0] is not None]


def _give_the_order(stamps: np.ndarray, is_key: np.ndarray, is_discarded: np.ndarray) -> bool:
    """Stamps may be absent or repeat, or step back where recordings were joined."""
    if stamps.dtype == object or len(np.unique(stamps)) < len(stamps):
        return False
    groups = np.cumsum(is_key)[~is_discarded]  # frames are reordered only within these
    return bool((np.diff(groups[stamps[~is_discarded].argsort()]) >= 0).all())


def _follow_decoding(av: Any, path: str, number: int, is_key: np.ndarray) -> bool:
    """As when a bare stream with B-frames is copied into a container. Only decoding tells."""
    if (is_key[1:] | is_key[:-1]).all():  # a pair has one order
        return False
    container, stream = open_stream(av, path, number)
    with container, suppress(av.FFmpegError):  # damage is reported when it is read
        shown = (frame.pts or 0 for frame in itertools.islice(container.decode(stream), _TRIED))
        return any(later < earlier for earlier, later in itertools.pairwise(shown))
    return False


def _stated_end(container: Any, stream: Any, packets: int) -> float:
    """In seconds; 0 if the header does not say, or lists no more packets than there are."""
    if container.format.name == "avi":
        return float(stream.frames * stream.time_base)
    if "matroska" in container.format.name or packets < stream.frames:
        return (container.duration or 0) / 1e6
    return 0


def _count_before_hole(stamps: np.ndarray, is_cut: bool) -> int:
    """A cut may spare a frame and take some before it, whose number that frame must not get."""
    if len(steps := np.diff(stamps)) <= _MOST_EARLY:
        return len(stamps)
    holes = np.flatnonzero(steps > 1.5 * np.median(steps))
    last = holes[holes >= len(steps) - _MOST_EARLY]
    # Where there are holes elsewhere too, the rate varies.
    return int(last[0]) + 1 if last.size and (is_cut or last.size == holes.size) else len(stamps)
