"""XML-RPC: methods that staff declare, or that the server lists."""
