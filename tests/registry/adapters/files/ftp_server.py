"""`ftp_server.py HOME PASSWORD PEM` prints the ports of a plain, a TLS-only and a pre-MLSD server.

It is a process of its own, since pyftpdlib changes the working directory.
"""

import logging
import sys

from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.filesystems import AbstractedFS
from pyftpdlib.handlers import FTPHandler, TLS_FTPHandler
from pyftpdlib.servers import FTPServer


class Trusting(AbstractedFS):
    def validpath(self, path):
        """Follow links anywhere, as a server without a chroot does."""
        return True


if __name__ == "__main__":
    home, password, pem = sys.argv[1:]
    logging.basicConfig(level=logging.CRITICAL)
    accounts = DummyAuthorizer()
    accounts.add_user("clerk", password, home, perm="elradfmwMT")
    shared = {"authorizer": accounts, "abstracted_fs": Trusting, "auth_failed_timeout": 0.001}
    kinds = [
        (FTPHandler, {}),
        (TLS_FTPHandler, {"certfile": pem, "tls_control_required": True, "tls_data_required": True}),
        (FTPHandler, {"proto_cmds": {name: each for name, each in FTPHandler.proto_cmds.items() if name != "MLSD"}}),
    ]
    servers = [FTPServer(("127.0.0.1", 0), type("Handler", (base,), shared | more)) for base, more in kinds]
    print(*(server.address[1] for server in servers), flush=True)
    servers[0].serve_forever()  # They share one loop.
