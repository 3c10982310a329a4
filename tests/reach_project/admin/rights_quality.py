PAGES = {"SAc": "registry_tool_ranking registry_tool_quality", "S": "registry_tool_alias registry_tool_describe"}
