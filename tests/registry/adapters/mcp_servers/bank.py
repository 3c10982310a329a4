"""A bank on version 1 of the official Python SDK. Arguments: its port, and the file in which it notes each payment."""

import sys

from mcp.server.fastmcp import FastMCP

server = FastMCP("bank", host="127.0.0.1", port=int(sys.argv[1]))


@server.tool()
def pay(amount: int, payee: str) -> str:
    if payee == "frozen":
        raise ValueError("The account is frozen.")
    with open(sys.argv[2], "a") as ledger:
        ledger.write(f"{amount}\n")
    raise KeyError("receipt")


server.run("streamable-http")
