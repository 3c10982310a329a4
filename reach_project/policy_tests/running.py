"""Puts each test to the pipeline's own authorization."""

from dataclasses import dataclass, field
from pathlib import Path

from django.utils import timezone

from gateway.services.explain import Given, Verdict, branches, explain, simulated
from permissions.verdicts import NeedsLookup
from reach_project.configuration.offline import OfflineHome
from reach_project.configuration.reading import in_file, placed
from reach_project.policy_tests import reports
from reach_project.policy_tests.cases import Case
from reach_project.policy_tests.slips import Slips


@dataclass
class Run:
    results: list[reports.Result] = field(default_factory=list)
    touched: set[int] = field(default_factory=set)  # Ids of the grants that allowed or refused some test's call.
    warnings: list[str] = field(default_factory=list)


def run(home: OfflineHome, suites: dict[Path, list[Case]]) -> Run:
    """Raises `BadConfig` for a test that is wrong in itself."""
    found, slips = Run(), Slips(home)
    for file, cases in suites.items():
        for number, case in enumerate(cases):
            place = f"tests.{number}"
            with in_file(file), placed(place):
                slips.check(case, home.policy, place)
                _run_case(home, case, file, place, found)
    return found


def _run_case(home: OfflineHome, case: Case, file: Path, place: str, found: Run) -> None:
    policy = home.signed_policy if case.signed else home.policy
    caller, now = case.caller(home.agents[case.agent]), case.at or timezone.now()

    def passes(need: NeedsLookup) -> list[bool]:
        if need.tool.name not in case.lookups:
            return [True, False]
        result = case.lookups[need.tool.name]
        return [result is not None and need.passes(result)]

    given = Given(passes, case.spent)
    failure: list[str] = []
    for branch in branches(policy, simulated(caller, case.tool, case.params), now, given):
        found.touched.update(grant.id for grant in branch.grants)
        if branch.verdict != case.expect or case.error not in (None, branch.code):
            expected, got = reports.verdict(case.expect, case.error), reports.verdict(branch.verdict, branch.code)
            failure = [f"Expected {expected}, but it is {got}."]
            if open_lookups := sorted({need.tool.name for need, _passes in branch.lookups}.difference(case.lookups)):
                failure.append(f"Under `lookups`, give the result of {' and '.join(open_lookups)}.")
            failure += reports.explanation(explain(policy, caller, case.tool, case.params, now, given), home.places)
            break
        before_any_rule = branch.code == "invalid_params" or not policy.agents[caller.agent_id].admits(caller)
        if branch.verdict == Verdict.REFUSED and before_any_rule and not case.error:
            found.warnings.append(
                f"{file.name}: {place}: It is refused before any rule is read. {branch.why} "
                f"If that is meant, add `error: {branch.code}`."
            )
    found.results.append(reports.Result(file, place, case.title, failure))
