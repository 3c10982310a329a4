"""The staff's pages: one class for each model, all on `base.BaseAdmin`. Importing a module registers its class."""

from reach_project.admin import (  # noqa: F401
    agents_gateway,
    approvals,
    calls,
    connectors_gateway,
    dead_letters,
    events,
    explain,
    explaining,
    grants,
    inbox,
    matrix,
    quality,
    review,
    roles,
    sessions,
    siem_tokens,
    users,
    versions,
)
