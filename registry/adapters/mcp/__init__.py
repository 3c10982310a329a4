"""Upstream MCP servers, over streamable HTTP. The gateway never starts one."""
