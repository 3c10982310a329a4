"""Approval requirements for each tool. Tightening applies at once; loosening needs two signatures or `reach apply`.

A tool's settings say what staff want. Its `Requirements`, stored in `Tool.floor`, say what is in force, and the
catalogue reads those. A flagged tool is `high` on top of them, so one person can classify it, but not below them.
"""

from registry.approval_requirements.addresses import operation_of
from registry.approval_requirements.changes import downgrade, hold, hold_unsaved, save
from registry.approval_requirements.stored import (
    Needs,
    Requirements,
    flag,
    held_until_classified,
    of,
    settings_in_force,
    waiting,
    waits,
)
from registry.approval_requirements.tool_refusals import declared_refusals, without_unsigned_refusals

__all__ = [
    "Needs",
    "Requirements",
    "declared_refusals",
    "downgrade",
    "flag",
    "held_until_classified",
    "hold",
    "hold_unsaved",
    "of",
    "operation_of",
    "save",
    "settings_in_force",
    "waiting",
    "waits",
    "without_unsigned_refusals",
]
