"""An open video that gives any frame by its number, and seeks only when that is quicker."""

import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from containers.codecs.video import h264
from containers.codecs.video.opening import as_data_errors, major_version, open_stream
from containers.codecs.video.packets import PacketDecoder
from containers.codecs.video.timeline import Timeline
from containers.errors import DataError

_FULL_RANGE = 2


class Decoder:
    """After an error it must not be used again."""

    def __init__(self, path: str, stream: int, timeline: Timeline) -> None:
        self._begin(path, timeline)
        self._stream_number = stream
        self._skipping: h264.Skipping | None = None
        self._close: Callable[[], Any] = lambda: None
        with as_data_errors(path) as self._av:
            if timeline.packets:
                self._bare = PacketDecoder(self._av, path, timeline.packets, timeline.stamps)
            else:
                self._open()
                if self._is_strict and not timeline.has_losses:
                    self._skipping = h264.Skipping.of(self._stream.codec_context, timeline.delay)
            self._converter = self._av.video.reformatter.VideoReformatter()
        self._is_old_pyav = major_version(self._av) < 17

    def _begin(self, path: str, timeline: Timeline) -> None:
        self.path, self.timeline = path, timeline
        self._starts, self.has_long_groups = timeline.starts, timeline.has_long_groups
        self.keeps: float = 0  # the caller's note of how many passed frames it wants
        self._frames: Iterator[Any] | None = None
        self._next = 0

    def turn_to(self, path: str, timeline: Timeline) -> None:
        """Go on with another file of the same `Timeline.family`."""
        assert timeline.packets
        self._begin(path, timeline)
        self._bare.turn_to(path, timeline.packets, timeline.stamps)

    def _open(self) -> None:
        self._close()
        self._container, self._stream = open_stream(self._av, self.path, self._stream_number)
        self._close = weakref.finalize(self, self._container.close)
        # Unless told to be strict, decoders paint over damage. But a strict H.264 decoder also
        # refuses to start at an open group of pictures, so there `vetted` stands in.
        self._is_strict = not (self.timeline.is_open_h264 and self.timeline.keys.size)
        self._stream.codec_context.options = {"err_detect": "explode"} if self._is_strict else {}
        self._is_at_start = True

    def _group_of(self, number: int) -> int:
        return max(int(self._starts.searchsorted(number, side="right")) - 1, 0)

    def restart_for(self, number: int) -> int | None:
        """The frame that decoding begins with, unless it can go on from where it is."""
        start = int(self._starts[self._group_of(number)])
        return start if self._frames is None or not start <= self._next <= number else None

    def decode(self, number: int, passed: Callable[[int, Any], None]) -> Any:
        """PyAV's frame. `passed` is shown each one that is decoded on the way, and that one."""
        try:
            return self._decode(number, passed)
        except DataError:
            if not self._skipping:
                raise
        # The damage may lie in a frame that can be skipped, and what is kept must decide no result.
        with as_data_errors(self.path):
            self._open()
        self._frames, self._starts, self.keeps = None, self.timeline.starts, 0
        return self._decode(number, passed)

    def _decode(self, number: int, passed: Callable[[int, Any], None]) -> Any:
        group = self._group_of(number)
        if self._skipping:
            self._skipping.before = self.timeline.stamps.item(number - int(min(self.keeps, number)))
        with as_data_errors(self.path):
            if self.restart_for(number) is not None:
                self._go_to(group)
            if (frame := self._advance(number, passed)) is None and group:
                # With gradual refresh, what follows a "key frame" is exact only from the start.
                self._starts, self.has_long_groups = self._starts[:1], True
                self._go_to(0)
                frame = self._advance(number, passed)
            if frame is None:
                raise ValueError(f"frame {number} of {len(self.timeline.stamps)} does not appear")
        return frame

    def _advance(self, number: int, passed: Callable[[int, Any], None]) -> Any:
        stamps, is_timed = self.timeline.stamps, self.timeline.keys.size
        for frame in self._frames or ():
            found = int(stamps.searchsorted(frame.pts)) if is_timed else self._next
            if found < self._next or (is_timed and frame.pts < stamps[0]):
                continue  # shown before the key frame, and so of the group before
            if frame.is_corrupt or (is_timed and frame.pts not in stamps[found : found + 1]):
                raise ValueError(f"frame {found} is damaged")
            # It has overtaken a frame that is stored before it, which its stamp denies.
            if found > self._next and frame.pict_type == h264.B_FRAME and self.timeline.delay == 0:
                raise ValueError(
                    f"near frame {found}, its frames come in another order than their stamps, as "
                    "in a bare stream that was copied into a container. Encode it anew"
                )
            self._next = found + 1
            passed(found, frame)
            if found >= number:
                return frame if found == number else None
        return None

    def _go_to(self, group: int) -> None:
        self._next = int(self._starts[group])
        if self.timeline.packets:
            self._frames = self._bare.frames(self._starts[group:])
            return
        # Nothing in here may refer to self, or the file would outlive its last user.
        decode = self._skipping.decode if self._skipping else self._av.Packet.decode
        self._frames = itertools.chain.from_iterable(map(decode, self._packets_from(group)))
        if not self._is_strict:
            self._frames = h264.vetted(self._frames, self.timeline.stamps, self._next, group > 0)

    def _packets_from(self, group: int) -> Iterator[Any]:
        """Some containers seek past their target, so aim ever earlier, and at last start anew."""
        keys = self.timeline.keys
        aims = [] if self._is_at_start and not group else [group, group - 1, group - 4]
        for aim in [*(aim for aim in aims if aim >= 0 and keys.size), None]:
            if aim is not None:
                self._container.seek(int(keys[aim]), stream=self._stream)
            elif not self._is_at_start:
                self._open()
            self._is_at_start, packets = False, self._container.demux(self._stream)
            for packet in packets:
                if packet.is_keyframe and not (keys.size and (packet.pts or 0) < keys[group]):
                    if not keys.size or packet.pts == keys[group]:
                        return itertools.chain([packet], packets)
                    break
        raise ValueError("a key frame is gone; open the data set again if the file has changed")

    def detach(self, frame: Any) -> int:
        """Move a frame that is to be kept into memory of its own, and give the bytes of that.

        Else its buffer would go back to the decoder's pool, which never shrinks. Only FFmpeg can
        copy all that colour conversion heeds, and does so if a frame is shared, as with a packet.
        """
        with as_data_errors(self.path):
            wrapper = self._av.CodecContext.create("wrapped_avframe", "w")
            wrapper.width, wrapper.height = frame.width, frame.height
            wrapper.pix_fmt = frame.format.name
            _sharing = wrapper.encode(frame)
            frame.make_writable()
        return sum(plane.buffer_size for plane in frame.planes)

    def pixels(self, frame: Any) -> np.ndarray:
        """RGB, or uint16 for deep grey. It may be a view of PyAV's memory."""
        if self.timeline.is_deep_grey:
            [plane], order = frame.planes, ">" if frame.format.is_big_endian else "<"
            rows = np.frombuffer(plane, f"{order}u2").reshape(frame.height, -1)
            return rows[:, : frame.width].astype(np.uint16, copy=False)
        options = {"threads": 1}
        if self._is_old_pyav:  # it has no threads, and takes all for limited BT.601 unless told
            options = {"src_colorspace": frame.colorspace, "src_color_range": frame.color_range}
            # It listens only if the two ranges differ; that of RGB is full whatever this says.
            options["dst_color_range"] = 0 if frame.color_range == _FULL_RANGE else _FULL_RANGE
        with as_data_errors(self.path):
            return self._converter.reformat(frame, format="rgb24", **options).to_ndarray()
