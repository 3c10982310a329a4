# Adds a stdio MCP server, at http://mcp-files:8100/mcp for the gateway:
#   MCP_FILES=/srv/handbook docker compose --file compose.yaml --file compose.mcp-proxy.yaml up --detach
services:
  # It publishes no port: the bridge has no login, so only this project's containers may reach it.
  mcp-files:
    build: {context: ., dockerfile: mcp-proxy.Dockerfile}
    command: [mcp-server-filesystem, /data]
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    volumes: ["${MCP_FILES:?the folder to serve}:/data:ro"]
