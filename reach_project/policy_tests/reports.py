"""Decisions and test results as text, and as JUnit XML."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from audit import exactjson
from gateway.services.explain import Branch, Explanation, Verdict


@dataclass(frozen=True)
class Result:
    file: Path
    place: str
    title: str
    failure: Sequence[str]  # Empty if the test passed.
    kind: str = "failure"  # Or `error`, as JUnit calls a test that could not run.


def printable(line: str) -> str:
    """Files and systems chose these words, so none may reach a terminal, or XML, as a control character."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in line)


def verdict(found: Verdict, code: str | None) -> str:
    return f"{found} ({code})" if code else str(found)


def explanation(found: Explanation, places: Mapping[int, str]) -> list[str]:
    """What the admin's page says. `places` names grants, by id, as a file does."""
    lines = [_branch(branch) for branch in found.branches]
    if not found.complete:
        lines.append("The lookups can turn out in more ways than are shown.")
    for grant, branches in found.grants:
        lines.append(places.get(grant.id, f"Grant #{grant.id} of {grant.role}"))
        limits = {key: value for key, value in grant.stored_rules.items() if key not in ("reason", "hint")}
        lines += [f"  {key}: {exactjson.as_text(value)}" for key, value in limits.items()]
        lines += [f"  Alone: {_branch(branch)}" for branch in branches]
    if not found.grants:
        lines.append("None of the agent's roles is granted this tool.")
    return lines


def _branch(branch: Branch) -> str:
    return ": ".join(filter(None, [branch.assuming.replace("\n", "; "), branch.verdict, branch.reason]))


def junit(results: Sequence[Result]) -> bytes:
    root = ElementTree.Element("testsuites", _counts(results), name="reach test")
    for file in dict.fromkeys(result.file for result in results):
        own, name = [result for result in results if result.file == file], printable(str(file))
        suite = ElementTree.SubElement(root, "testsuite", _counts(own), name=name)
        for result in own:
            case = ElementTree.SubElement(suite, "testcase", name=printable(result.title), classname=name, file=name)
            if lines := [printable(line) for line in result.failure]:
                ElementTree.SubElement(case, result.kind, message=lines[0]).text = "\n".join(lines)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))


def _counts(results: Sequence[Result]) -> dict[str, str]:
    kinds = [result.kind for result in results if result.failure]
    return {"tests": str(len(results)), "failures": str(kinds.count("failure")), "errors": str(kinds.count("error"))}
