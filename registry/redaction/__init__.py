"""The filter behind `hide` and `returns`."""

from registry.redaction.fields import Redactor, matched

__all__ = ["Redactor", "matched"]
