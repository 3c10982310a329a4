"""Takes a web node out of service without breaking a request that a proxy has begun to send."""

import ctypes
import select
import socket
import struct
import sys
import time

SO_ATTACH_FILTER = 26
# Classic BPF, over a TCP header.
DROP_NEW_CONNECTIONS = (
    (0x30, 0, 0, 13),  # Load the flags.
    (0x54, 0, 0, 0x12),  # Keep SYN and ACK.
    (0x15, 0, 1, 0x02),  # If that is SYN alone,
    (0x06, 0, 0, 0),  # drop the packet;
    (0x06, 0, 0, 0xFFFFFFFF),  # otherwise pass it.
)
ARRIVAL_SECONDS = 0.5  # For the request on a connection that was just made.
ACCEPT_SECONDS = 3


def stop_taking_connections(listener: socket.socket) -> None:
    """Return when the socket can be closed with nobody waiting on it. It needs Linux, and does nothing elsewhere.

    Closing a socket resets the connections that wait to be accepted. A proxy has sent its request on those, cannot
    know that nobody read it, and must not send a POST again. A connection that is never made it can take elsewhere.
    """
    if sys.platform != "linux":
        return
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in DROP_NEW_CONNECTIONS))
    program = struct.pack("HP", len(DROP_NEW_CONNECTIONS), ctypes.addressof(code))
    try:
        listener.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, program)
    except OSError:  # A sandbox's kernel may have no filters.
        return
    give_up = time.monotonic() + ACCEPT_SECONDS
    while select.select([listener], [], [], 0)[0] and time.monotonic() < give_up:
        time.sleep(0.02)
    time.sleep(ARRIVAL_SECONDS)
