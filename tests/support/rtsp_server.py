"""GStreamer's RTSP server on loopback. It is run by the system's Python, and prints its port."""

import sys

import gi

gi.require_version("Gst", "1.0")
gi.require_version("GstRtspServer", "1.0")
from gi.repository import GLib, Gst, GstRtspServer  # noqa: E402

Gst.init(None)
server, factory = (
    GstRtspServer.RTSPServer(address="127.0.0.1", service=sys.argv[1]),
    GstRtspServer.RTSPMediaFactory(),
)
factory.set_launch(
    "videotestsrc is-live=true pattern=red ! video/x-raw,format=I420,width=64,height=48,framerate=25/1 "
    "! jpegenc ! rtpjpegpay name=pay0"
)
server.get_mount_points().add_factory("/camera", factory)
server.attach()
print(server.get_bound_port(), flush=True)
GLib.MainLoop().run()
