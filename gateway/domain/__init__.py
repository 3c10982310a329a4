"""The values that the rest of the gateway passes around. Nothing here touches the database."""
