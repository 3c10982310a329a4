"""The staff's pages: one class for each model, all on `base.BaseAdmin`. Importing a module registers its class."""

from reach_project.admin import (  # noqa: F401
    agents,
    approvals,
    calls,
    connectors,
    dead_letters,
    events,
    explain,
    explaining,
    grants,
    inbox,
    matrix,
    review,
    roles,
    sessions,
    siem_tokens,
    tools,
    users,
    versions,
)
