# A stdio MCP server behind mcp-proxy. See "Stdio servers" in docs/connectors/mcp.md.
FROM node:22-slim
# The server's npm package.
ARG SERVER=@modelcontextprotocol/server-filesystem@2026.8.31
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/mcp-proxy \
    && /opt/mcp-proxy/bin/pip install --no-cache-dir mcp-proxy==0.13.0 \
    && npm install --global --ignore-scripts "${SERVER}"
USER node
EXPOSE 8100
ENTRYPOINT ["/opt/mcp-proxy/bin/mcp-proxy", "--host", "0.0.0.0", "--port", "8100", "--"]
