PAGES = {"S": "permissions_session_add"}
