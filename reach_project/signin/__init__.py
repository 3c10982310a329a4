"""Browser sign-in for MCP clients: an OAuth 2.1 server on `allauth.idp.oidc`, whose tokens open ordinary sessions."""
