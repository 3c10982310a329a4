import re
from pathlib import Path

from audit import conf
from reach_project.conf.variables import VARIABLES
from reach_project.ops import reference

ROOT = Path(__file__).parents[3]


def test_the_reference_is_what_the_code_says():
    assert (ROOT / "docs/reference.md").read_text() == reference.markdown(), "Run `make reference`."


def test_it_has_the_variables_that_the_audit_log_reads_by_itself():
    assert set(re.findall(r"REACH_AUDIT_\w+", Path(conf.__file__).read_text())) <= set(VARIABLES)
    assert [VARIABLES[f"REACH_AUDIT_RESULT_{name}"].default for name in ("DAYS", "BYTES")] == [
        conf.RESULT_DAYS,
        conf.RESULT_BYTES,
    ]
