"""Fuses a Jetson's two CSI cameras for as long as the board runs. night-vision.service starts it at boot.

edgekit register --rgb csi:0 --nir csi:1 -o rig.json   # once, in good light
python night_vision.py --registration rig.json
"""

import argparse
import logging
import math
import os
import re
import socket
import time
from pathlib import Path

import edgekit
from edgekit.streaming import FusionLoop, Result


class Watchdog:
    """Tells systemd that frames are flowing. If they stop for good, it restarts the service."""

    def __init__(self) -> None:
        self._address = re.sub("^@", "\0", os.environ.get("NOTIFY_SOCKET", ""))
        self._told_s = -math.inf

    def __call__(self, result: Result) -> None:
        if self._address and time.monotonic() - self._told_s > 1:
            self._told_s = time.monotonic()
            status = f"frame {result.index}, {'with' if result.used_nir else 'without'} NIR"
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notifier:
                notifier.sendto(f"READY=1\nWATCHDOG=1\nSTATUS={status}".encode(), self._address)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rgb", default="csi:0,size=1280x720,fps=30")
    parser.add_argument("--nir", default="csi:1,size=1280x720,fps=30")
    parser.add_argument("--registration", type=Path)
    parser.add_argument("--preview", default="preview:8080")
    parser.add_argument("--record", type=Path, metavar="FOLDER", help="Each start makes a new video there.")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(levelname)s: %(message)s")

    sinks = [Watchdog(), options.preview]
    if options.record:
        sinks.append(options.record / time.strftime("%Y%m%dT%H%M%SZ.mp4", time.gmtime()))
    figures = FusionLoop(options.rgb, options.nir, registration=options.registration, sinks=sinks).run()
    logging.info("fused %d frames and dropped %d", figures.frames, figures.dropped)


if __name__ == "__main__":
    try:
        main()
    except edgekit.EdgekitError as error:
        raise SystemExit(f"error: {error}") from None
