PAGES = {
    "SAc": "registry_connector_routing",
    "Sc": "registry_connector_check registry_connector_ask_security",
    "S": """registry_connector_review registry_connector_reimport registry_connector_reset registry_connector_live
        registry_tool_review registry_tool_restore registry_tool_retire""",
}
