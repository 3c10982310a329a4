"""Takes a web node out of service without breaking a request that a proxy has begun to send."""

import ctypes
import select
import socket
import struct
import sys
import time
from contextlib import suppress

SO_ATTACH_FILTER, IP_MINTTL, IPV6_MINHOPCOUNT = 26, 21, 73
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
    except OSError:
        # Newer kernels keep TCP filters for the privileged. No packet has this many hops left, so this drops new
        # connections too, though it also deafens one whose handshake is under way at this very moment.
        with suppress(OSError):
            listener.setsockopt(socket.IPPROTO_IP, IP_MINTTL, 255)
            if listener.family == socket.AF_INET6:
                listener.setsockopt(socket.IPPROTO_IPV6, IPV6_MINHOPCOUNT, 255)
    give_up = time.monotonic() + ACCEPT_SECONDS
    while select.select([listener], [], [], 0)[0] and time.monotonic() < give_up:
        time.sleep(0.02)
    time.sleep(ARRIVAL_SECONDS)
