"""The checks that every adapter must pass, for pytest. docs/connectors/adapters.md shows how to subclass them."""

import pytest

pytest.register_assert_rewrite("reach_project.acceptance.suite", "reach_project.acceptance.subject")

from reach_project.acceptance.subject import Subject  # noqa: E402
from reach_project.acceptance.suite import AdapterSuite, LocalAdapterSuite  # noqa: E402

__all__ = ["AdapterSuite", "LocalAdapterSuite", "Subject"]
