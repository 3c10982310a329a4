PAGES = {"S": "permissions_session_clear", "SA": "registry_connector_watched"}
