"""Runs one GStreamer pipeline, and writes its frames to a pipe. This file is a program of its own.

A plugin that crashes or hangs then costs a process, which can be killed and started again. gst-launch would
not do, because it does not tell the pipeline's base time, without which timestamps are on no shared clock.
ctypes spares the user PyGObject, which needs a compiler.
"""

import ctypes
import json
import math
import os
import signal
import struct
import sys
import threading
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any, BinaryIO

SINK_NAME = "edgekit_sink"
HEADER = struct.Struct("<cdIQ")
"""The kind of message, its time in seconds, and the lengths of the text and of the pixels that follow."""
LIVE, RECORDED, FRAME, DAMAGED, END, ERROR = (bytes([letter]) for letter in b"LRFDEX")

_NULL, _PAUSED, _PLAYING = 1, 3, 4
_FAILURE, _NO_PREROLL = 0, 3
_FORMAT_TIME, _MESSAGE_ERROR, _MAP_READ, _FLAG_CORRUPTED = 3, 2, 1, 256
_NO_TIME = 2**64 - 1
_POLL_NS = 100_000_000
_LAST_SECONDS = 3


class _Error(ctypes.Structure):
    _fields_ = (("domain", c_uint32), ("code", c_int), ("message", c_char_p))


class _Buffer(ctypes.Structure):
    """The start of a GstBuffer, which is the same in all of GStreamer 1."""

    _fields_ = (
        ("type", c_size_t),
        ("counts", c_int * 2),
        ("flags", c_uint32),
        ("functions", c_void_p * 3),
        ("private_count", c_uint32),
        ("private_and_pool", c_void_p * 2),
        ("pts", c_uint64),
    )


class _Map(ctypes.Structure):
    _fields_ = (
        ("memory", c_void_p),
        ("flags", c_int),
        ("data", c_void_p),
        ("size", c_size_t),
        ("rest", c_void_p * 9),
    )


_SIGNATURES: dict[str, tuple[Any, ...]] = {  # The result, then the arguments.
    "g_free": (None, c_void_p),
    "gst_init": (None, c_void_p, c_void_p),
    "gst_parse_launch": (c_void_p, c_char_p, c_void_p),
    "gst_system_clock_obtain": (c_void_p,),
    "gst_pipeline_use_clock": (None, c_void_p, c_void_p),
    "gst_bin_get_by_name": (c_void_p, c_void_p, c_char_p),
    "gst_element_get_bus": (c_void_p, c_void_p),
    "gst_element_set_state": (c_int, c_void_p, c_int),
    "gst_element_get_base_time": (c_uint64, c_void_p),
    "gst_bus_pop_filtered": (c_void_p, c_void_p, c_int),
    "gst_message_parse_error": (None, c_void_p, c_void_p, c_void_p),
    "gst_app_sink_try_pull_sample": (c_void_p, c_void_p, c_uint64),
    "gst_app_sink_is_eos": (c_int, c_void_p),
    "gst_sample_get_buffer": (POINTER(_Buffer), c_void_p),
    "gst_sample_get_caps": (c_void_p, c_void_p),
    "gst_sample_get_segment": (c_void_p, c_void_p),
    "gst_segment_to_running_time": (c_uint64, c_void_p, c_int, c_uint64),
    "gst_caps_to_string": (c_void_p, c_void_p),
    "gst_buffer_map": (c_int, c_void_p, c_void_p, c_int),
    "gst_buffer_unmap": (None, c_void_p, c_void_p),
    "gst_mini_object_unref": (None, c_void_p),
}


class _PipelineError(Exception):
    pass


def _library() -> ctypes.CDLL:
    try:
        gst = ctypes.CDLL("libgstapp-1.0.so.0")  # Its dependencies hold the rest.
    except OSError as error:
        raise _PipelineError(
            f"GStreamer does not load ({error}); "
            "run apt install gstreamer1.0-plugins-base gstreamer1.0-plugins-good"
        ) from error
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(gst, name)
        function.restype, function.argtypes = result, arguments
    gst.gst_init(None, None)
    return gst


class _Pipeline:
    def __init__(self, description: str, pipe: BinaryIO) -> None:
        self._gst, self._pipe = _library(), pipe
        error = POINTER(_Error)()
        self._pipeline = self._gst.gst_parse_launch(os.fsencode(description), byref(error))
        if error:
            raise _PipelineError(error.contents.message.decode(errors="replace"))
        self._sink = self._gst.gst_bin_get_by_name(self._pipeline, SINK_NAME.encode())
        self._bus = self._gst.gst_element_get_bus(self._pipeline)
        # It is CLOCK_MONOTONIC. Left alone, a pipeline may take a sound card's or a sender's clock.
        self._gst.gst_pipeline_use_clock(self._pipeline, self._gst.gst_system_clock_obtain())

    def play(self, stop: threading.Event) -> None:
        is_live = self._go_to(_PAUSED) == _NO_PREROLL
        _send(self._pipe, LIVE if is_live else RECORDED)
        self._go_to(_PLAYING)
        while not stop.is_set():
            if sample := self._gst.gst_app_sink_try_pull_sample(self._sink, _POLL_NS):
                self._send_frame(sample, is_live)
                self._gst.gst_mini_object_unref(sample)
            # Asked first, because a failing element posts its error and then ends the stream.
            has_ended = not sample and self._gst.gst_app_sink_is_eos(self._sink)
            self._raise_any_error()
            if has_ended:
                _send(self._pipe, END)
                return

    def close(self) -> None:
        """A Jetson's camera daemon keeps a sensor that was not given back."""
        self._gst.gst_element_set_state(self._pipeline, _NULL)

    def _go_to(self, state: int) -> int:
        outcome: int = self._gst.gst_element_set_state(self._pipeline, state)
        if outcome == _FAILURE:
            self._raise_any_error()
            raise _PipelineError("it would not start")
        return outcome

    def _raise_any_error(self) -> None:
        """Also discards all other messages, which would pile up."""
        if message := self._gst.gst_bus_pop_filtered(self._bus, _MESSAGE_ERROR):
            error, debug = POINTER(_Error)(), c_char_p()
            self._gst.gst_message_parse_error(message, byref(error), byref(debug))
            detail = (debug.value or b"").partition(b"\n")[2].replace(b"\n", b" ")
            raise _PipelineError((error.contents.message + b" " + detail).decode(errors="replace").strip())

    def _send_frame(self, sample: int, is_live: bool) -> None:
        gst, mapped = self._gst, _Map()
        buffer = gst.gst_sample_get_buffer(sample)
        if buffer.contents.flags & _FLAG_CORRUPTED or not gst.gst_buffer_map(
            buffer, byref(mapped), _MAP_READ
        ):
            _send(self._pipe, DAMAGED)
            return
        segment = gst.gst_sample_get_segment(sample)
        running_ns = gst.gst_segment_to_running_time(segment, _FORMAT_TIME, buffer.contents.pts)
        base_ns = gst.gst_element_get_base_time(self._sink) if is_live else 0
        time_s = math.nan if running_ns == _NO_TIME else (base_ns + running_ns) / 1e9
        caps = gst.gst_caps_to_string(gst.gst_sample_get_caps(sample))
        pixels = (ctypes.c_char * mapped.size).from_address(mapped.data or 0)
        _send(self._pipe, FRAME, ctypes.string_at(caps), time_s, pixels)
        gst.g_free(caps)
        gst.gst_buffer_unmap(buffer, byref(mapped))


def _send(pipe: BinaryIO, kind: bytes, text: bytes = b"", time_s: float = 0, pixels: Any = b"") -> None:
    pipe.write(HEADER.pack(kind, time_s, len(text), len(pixels)) + text)
    pipe.write(pixels)
    pipe.flush()


def _watch_parent(stop: threading.Event) -> None:
    """Its end of standard input closes however it dies. The alarm ends a pipeline that will not stop."""
    os.read(0, 1)
    stop.set()
    signal.alarm(_LAST_SECONDS)


def main() -> None:
    pipe, stop = os.fdopen(os.dup(1), "wb"), threading.Event()
    os.dup2(2, 1)  # Some plugins print.
    description = json.loads(sys.stdin.readline())
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    threading.Thread(target=_watch_parent, args=[stop], daemon=True).start()
    pipeline = None
    try:
        try:
            pipeline = _Pipeline(description, pipe)
            pipeline.play(stop)
        except _PipelineError as error:
            _send(pipe, ERROR, str(error).encode())
    except BrokenPipeError:
        pass
    if pipeline:
        pipeline.close()
    os._exit(0)  # Flushing a broken pipe at exit would print an error.


if __name__ == "__main__":
    main()
