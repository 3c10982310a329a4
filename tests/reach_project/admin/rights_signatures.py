PAGES = {
    "S": """permissions_grant_renew permissions_role_exempt permissions_role_unexempt permissions_role_renew
        registry_tool_renew""",
    "Sa": "registry_agent_access",
}
