"""reach.yaml and its documents as people save them: the same result, or a message that names the cause."""

import re

import pytest
from django.core.management import CommandError

from permissions.models import Role
from registry.models import Connector, SchemaVersion
from tests.reach_project.commands import reach

pytestmark = pytest.mark.django_db

FILES = {
    "reach.yaml": """\
connectors:
  erp:
    openapi: erp.yaml
    base_url: http://127.0.0.1:9
    tools:
      getOrder: {tags: [funds]}
roles:
  support:
    description: “客服”
    grants:
      - tools: [erp.getOrder]
        hide: [phone, 手机号]
""",
    "erp.yaml": """\
openapi: 3.0.3
info: {title: 订单, version: "1"}
paths:
  /orders:
    get:
      operationId: getOrder
      description: |
        查询订单
        \u3000注意: 只读
      responses:
        "200": {description: 好}
""",
}


def apply(folder, **saved):
    for name, text in FILES.items():
        (folder / name).write_bytes(saved.get(name, text.encode()))
    return reach("apply", folder / "reach.yaml")


def refusal(folder, name, data):
    with pytest.raises(CommandError) as caught:
        apply(folder, **{name: data})
    assert not Connector.objects.exists()
    return str(caught.value)


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_a_byte_order_mark_and_other_line_ends_give_the_same_tools_and_grants(tmp_path, end):
    apply(tmp_path)
    again = apply(tmp_path, **{name: text.replace("\n", end).encode("utf-8-sig") for name, text in FILES.items()})
    assert "role" not in again.out and SchemaVersion.objects.count() == 1
    assert Role.objects.get().description == "“客服”"


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (lambda text: text.encode("utf-16"), "not UTF-8"),
        (lambda text: text.encode("gbk"), "not UTF-8"),
        (lambda text: text.replace("  ", "\t").encode(), "tabs disallowed"),
        (lambda text: text.replace(": ", ":\t").encode(), "tab after its colon"),
        (lambda text: text.replace("  ", "\xa0\xa0").encode(), "indented with a no-break or full-width space"),
        (lambda text: re.sub(r"(?m)^ +(?=hide|\"200)", "\u3000", text).encode(), "full-width space"),
        (lambda text: re.sub(r"(base_url|operationId): ", "\\1\uff1a", text).encode(), "full-width colon"),
        (lambda text: f"---\n{text}---\n".encode(), "starts a second YAML document"),
    ],
)
def test_what_cannot_be_read_names_the_file_and_the_cause(tmp_path, name, save, cause):
    message = refusal(tmp_path, name, save(FILES[name]))
    assert name in message and cause in message


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("funds", "“funds”", "getOrder.tags.0: it is in curly quotes"),
        ("funds", "funds\u3001export", "getOrder.tags.0: the name holds the character 'ideographic comma'"),
        ("手机号", "“手机号”", "hide.1: the name holds the character 'left double quotation mark'"),
        ("phone, ", "phone\uff0c", "hide.0: the name holds the character 'fullwidth comma'"),
        ("phone", "phone\u200b", "hide.0: the name holds the character 'zero width space'"),
        ("http://127.0.0.1:9", "“http://127.0.0.1:9”", "erp.base_url: it is in curly quotes"),
    ],
)
def test_a_name_that_only_looks_right_does_not_switch_a_guard_off(tmp_path, old, new, message):
    assert message in refusal(tmp_path, "reach.yaml", FILES["reach.yaml"].replace(old, new).encode())
