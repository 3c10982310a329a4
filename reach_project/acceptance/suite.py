"""The checks. A subclass whose name starts with `Test` gives them a fixture `subject`."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace

import httpx
import pytest
from django.conf import settings
from django.test import override_settings

from audit import exactjson
from reach_project.acceptance.installation import Caller, throw_away_gateway
from reach_project.acceptance.relay import Relay, dead_port
from reach_project.acceptance.subject import PATIENCE, Rig, Sample, Subject, until
from registry.adapters.base import Ambiguous, Business, NotDelivered, OutcomeUnknown, Risk
from registry.adapters.schemas import compile_schema

SHORT = 0.25  # A deadline that a check lets run out.
_OWN_GATEWAY = pytest.StashKey[str]()


class LocalAdapterSuite:
    """For an adapter whose system is not on a network, such as a folder."""

    @pytest.fixture
    def rig(self, subject: Subject) -> Iterator[Rig]:
        with ExitStack() as stack:
            relay = stack.enter_context(closing(Relay(subject.port))) if subject.port else None
            yield Rig(subject, relay.port if relay else 0, relay)

    @pytest.fixture
    def gateway_url(self, request: pytest.FixtureRequest) -> str:
        """One throw-away gateway for the whole run. A run that sets Django up itself has its own, as `web`."""
        stash = request.config.stash
        if _OWN_GATEWAY not in stash:
            if settings.configured:
                return str(request.getfixturevalue("web").url)
            stack = ExitStack()
            request.config.add_cleanup(stack.close)
            stash[_OWN_GATEWAY] = stack.enter_context(throw_away_gateway())
        return stash[_OWN_GATEWAY]

    @pytest.fixture
    def caller(self, gateway_url: str, rig: Rig) -> Iterator[Caller]:
        with (
            override_settings(REACH_FILE_ROOTS=list(map(str, rig.subject.limits.file_roots))),
            httpx.Client(base_url=gateway_url, timeout=60, trust_env=False) as http,
        ):
            yield Caller(http, rig.subject, rig.port)

    @pytest.fixture
    def crashing(self, subject: Subject) -> Sample:
        if not subject.crashing:
            pytest.skip("the subject has no call on which its system crashes")
        return subject.crashing

    def test_tools_have_safe_names_and_schemas_that_stand_alone(self, rig: Rig) -> None:
        subject, specs = rig.subject, {spec.name: spec for spec in rig.specs}
        assert len(specs) == len(rig.specs), "Two tools share a name."
        for spec in rig.specs:
            assert re.fullmatch(r"[A-Za-z0-9_-]{1,256}", spec.name)
            assert spec.input_schema.get("type") == "object"
            compile_schema(spec.input_schema)  # It fetches nothing, so an outside reference raises.
            compile_schema(spec.output_schema or {})
        for name, params in filter(None, [subject.write, subject.read, subject.refused, subject.crashing]):
            compile_schema(specs[name].input_schema).validate(params)
            assert rig.adapter.vet(specs[name].operation, params) == []
        assert specs[subject.write[0]].risk != Risk.READ, "The gateway would send this write again."
        assert rig.adapter.config.secret_names() == set(subject.secrets)
        stored = [rig.specs, rig.adapter.config.model_dump(mode="json")]
        assert not rig.secrets_in(exactjson.dumps(stored).decode()), "A tool or the configuration holds a secret."

    def test_a_write_happens_once_and_nothing_else_has_an_effect(self, rig: Rig) -> None:
        async def work() -> None:
            await rig.adapter.describe(rig.subject.document)
            await rig.adapter.check()
            for sample in filter(None, [rig.subject.read, rig.subject.write]):
                assert await asyncio.to_thread(rig.writes) == 0
                value = exactjson.loads(exactjson.dumps((await rig.execute(sample)).value))
                schema = next(spec.output_schema for spec in rig.specs if spec.name == sample[0])
                compile_schema(schema or {}).validate(value)

        rig.run(work)
        assert rig.writes() == 1

    def test_a_preview_has_no_effect_and_no_secret(self, rig: Rig) -> None:
        invocation = replace(rig.invocation(rig.subject.write), user_token="never-shown", delegation="never-shown")
        preview = rig.run(lambda: rig.adapter.preview(invocation))
        shown = exactjson.dumps(preview).decode()
        assert preview.summary and preview.request
        assert not rig.secrets_in(shown) and "never-shown" not in shown, "The preview holds a secret."
        assert rig.writes() == 0, "The preview had an effect."

    def test_the_systems_refusal_is_business(self, rig: Rig) -> None:
        if not (refused := rig.subject.refused):
            pytest.skip("the subject has no call that its system refuses")

        async def work() -> None:
            for _ in range(4):
                assert isinstance(await rig.fault(rig.execute(refused)), Business)
            if rig.subject.port:
                await until(lambda: len(rig.relay.clients) < 4, "Each refusal leaves a connection open.")
            await rig.execute(rig.subject.write)

        rig.run(work)
        assert rig.writes() == 1

    def test_a_crash_after_acting_is_not_taken_for_a_refusal(self, rig: Rig) -> None:
        if not (crashing := rig.subject.crashing):
            pytest.skip("the subject has no call on which its system crashes")
        fault = rig.run(lambda: rig.fault(rig.execute(crashing)))
        assert rig.writes() == 1, "The system must carry the sample out once before it fails."
        assert isinstance(fault, Ambiguous | OutcomeUnknown), "The system acted, and the fault says that it did not."

    def test_the_gateway_keeps_the_budget_of_a_write_that_crashed(
        self, crashing: Sample, rig: Rig, caller: Caller
    ) -> None:
        caller.grant_write(crashing, budget={"max": 1, "per": "agent", "every": "1d"})
        first, *_others = [caller.call(crashing, key) for key in ("one", "two", "three")]
        assert first["status"] == "unknown", first
        assert rig.writes() == 1

    def test_the_gateway_denies_by_default_and_runs_a_key_once(self, rig: Rig, caller: Caller) -> None:
        denied = caller.call(rig.subject.write, "one")
        assert (denied["status"], denied["error"]["code"], rig.writes()) == ("refused", "not_granted", 0)
        caller.grant_write()
        first, second = caller.call(rig.subject.write, "one"), caller.call(rig.subject.write, "one")
        assert first["status"] == "succeeded", first
        assert (second["id"], second["result"], rig.writes()) == (first["id"], first["result"], 1)


class AdapterSuite(LocalAdapterSuite):
    """For an adapter whose system listens on a TCP port."""

    def test_nothing_listening_is_not_delivered(self, rig: Rig) -> None:
        async def work() -> None:
            assert isinstance(await rig.fault(rig.execute(rig.subject.write)), NotDelivered)
            await rig.fault(rig.adapter.check())

        with dead_port() as port:
            rig.adapter = rig.build(port)
            rig.run(work)

    def test_a_lost_reply_is_an_unknown_outcome_and_is_not_sent_again(self, rig: Rig) -> None:
        async def work() -> None:
            assert isinstance(await rig.fault(rig.execute(rig.subject.write)), OutcomeUnknown)
            await rig.adapter.check()  # The broken connection is not used again.

        rig.relay.lose_reply(lambda: rig.writes() > 0, then="hang up")
        rig.run(work)
        assert rig.writes() == 1

    def test_a_silent_system_ends_at_the_deadline(self, rig: Rig) -> None:
        rig.relay.silent = True
        fault = rig.run(lambda: rig.fault(rig.execute(rig.subject.write, SHORT / 5)))  # Nothing has to happen first.
        assert isinstance(fault, NotDelivered | OutcomeUnknown) and fault.timed_out

    def test_a_reply_that_never_comes_is_an_unknown_outcome_at_the_deadline(self, rig: Rig) -> None:
        rig.relay.lose_reply(lambda: rig.writes() > 0, then="hang")
        for timeout in (SHORT, PATIENCE / 2):  # On a busy machine the first can run out before the request leaves.
            fault = rig.run(lambda: rig.fault(rig.execute(rig.subject.write, timeout)))  # noqa: B023
            if rig.relay.struck.wait(1):
                break
            rig.adapter = rig.build(rig.port)
        assert isinstance(fault, OutcomeUnknown) and fault.timed_out
        assert rig.writes() == 1

    def test_a_cancelled_call_stops_and_lets_go_of_its_connection(self, rig: Rig) -> None:
        async def work() -> None:
            call = asyncio.ensure_future(rig.execute(rig.subject.write, PATIENCE / 4))
            await until(rig.relay.struck.is_set, "The write did not reach the system.")
            call.cancel()
            await asyncio.wait([call])
            assert call.cancelled(), "The adapter swallowed its cancellation."

        rig.relay.lose_reply(lambda: rig.writes() > 0, then="hang")
        rig.run(work)
        assert rig.writes() == 1

    def test_the_gateway_does_not_repeat_a_write_whose_reply_was_lost(self, rig: Rig, caller: Caller) -> None:
        caller.grant_write()
        rig.relay.lose_reply(lambda: rig.writes() > 0, then="hang up")
        first, second = caller.call(rig.subject.write, "one"), caller.call(rig.subject.write, "one")
        assert first["status"] == "unknown", first
        assert (second["id"], rig.writes()) == (first["id"], 1)
