"""Puts a mapping round any adapter, which goes on seeing only its own configuration, operations and names."""

from collections.abc import Collection, Coroutine, Mapping
from dataclasses import replace
from typing import Any, ClassVar, cast

from pydantic import Field, create_model

from registry.adapters.base import (
    JSON,
    NO_NEXT,
    Adapter,
    Ambiguous,
    BadConfig,
    Business,
    Config,
    Description,
    Document,
    Invocation,
    Limits,
    Permanent,
    Preview,
    Problem,
    Result,
)
from registry.adapters.mapping import importer, schemas, values
from registry.adapters.mapping.config import ToolMapping
from registry.adapters.mapping.importer import KEY
from registry.redaction import Redactor, metadata

_HELP = (
    "By tool: other names, constants, defaults and words for codes, "
    "such as `getOrder: {params: {ORD_NO: order_id}, error: {field: RC, unless: [0]}}`."
)


def with_mapping(adapter: type[Adapter[Any]]) -> type[Adapter[Any]]:
    """A subclass whose configuration has one more key, `mapping`."""
    own = adapter.config_class
    if "mapping" in own.model_fields:
        raise BadConfig(f"{adapter.__name__} has a key `mapping`, which the gateway keeps for itself.")
    config_class: type[Config] = create_model(
        own.__name__,
        __base__=type(own.__name__, (_MappedConfig, own), {"unmapped_class": own, "__module__": __name__}),
        mapping=(dict[str, ToolMapping], Field({}, description=_HELP)),
    )
    members = {"config_class": config_class, "_beneath": adapter, "__module__": adapter.__module__}
    return cast(type[Adapter[Any]], type(adapter.__name__, (_Mapped, adapter), members))


class _MappedConfig(Config):
    """A mapping is part of its tool's version, so a change to it voids no approval of another tool."""

    unmapped_class: ClassVar[type[Config]]

    def unmapped(self) -> Config:
        keys = self.unmapped_class.model_fields
        own = self.unmapped_class.model_construct(
            self.model_fields_set - {"mapping"}, **{k: getattr(self, k) for k in keys}
        )
        object.__setattr__(own, "__pydantic_private__", self.__pydantic_private__)
        return own

    def destination(self) -> JSON:
        return self.unmapped().destination()

    def route(self) -> JSON:
        return self.unmapped().route()


class _Mapped:
    """A mapped tool's operation is `{KEY: plan, "operation": the adapter's own}`. Any other passes straight through."""

    _beneath: ClassVar[type[Adapter[Any]]]

    def __init__(self, config: Config, secrets: Mapping[str, str], limits: Limits) -> None:
        self.__mapping: Mapping[str, ToolMapping] = getattr(config, "mapping", {})
        own = config.unmapped() if isinstance(config, _MappedConfig) else config
        self._beneath.__init__(self._own, own, secrets, limits)

    @property
    def _own(self) -> Adapter[Any]:
        return cast("Adapter[Any]", self)

    @classmethod
    def normalise(cls, operation: JSON, params: JSON) -> JSON:
        if KEY not in operation:
            return cls._beneath.normalise(operation, params)
        rules = operation[KEY]["params"]
        normal = cls._beneath.normalise(operation["operation"], values.in_system_names(params, rules))
        return values.in_mapped_names(normal, rules, params)

    @classmethod
    def sent_as(cls, operation: JSON, steps: list[str]) -> tuple[str, list[str]]:
        if KEY not in operation:
            return cls._beneath.sent_as(operation, steps)
        return cls._beneath.sent_as(operation["operation"], values.system_path(steps, operation[KEY]["params"]))

    @classmethod
    def renamed_results(cls, operation: JSON) -> Mapping[str, str]:
        if KEY not in operation:
            return cls._beneath.renamed_results(operation)
        return {old.casefold(): new for old, new in _renames(operation[KEY])}

    @classmethod
    def vet(cls, operation: JSON, params: JSON) -> list[Problem]:
        if KEY not in operation:
            return cls._beneath.vet(operation, params)
        rules = operation[KEY]["params"]
        try:
            problems = cls._beneath.vet(operation["operation"], values.sent(params, rules))
        except values.Unmappable as exc:
            return [exc.problem]
        return [
            replace(each, param=".".join(values.shown_path(_steps(each.param, rules), rules) or ["params"]))
            for each in problems
        ]

    @classmethod
    def bound_at(cls, operation: JSON, name: str) -> list[list[str]]:
        if KEY not in operation:
            return cls._beneath.bound_at(operation, name)
        plan, own = operation[KEY], operation["operation"]
        rules, places = plan["params"], []
        # An adapter may take a bare name, such as a column's, and put the value in several places.
        for path, rule in values.walk(rules):
            if rule.get("name") == name and list(path) in (found := cls._beneath.bound_at(own, path[-1])):
                places += found
        places = places or cls._beneath.bound_at(own, ".".join(values.system_path(name.split("."), rules)))
        if not places and len(olds := [old for old, new in plan.get("aliases", ()) if new == name]) == 1:
            places = cls._beneath.bound_at(own, olds[0])
        shown = [values.shown_path(steps, rules) for steps in places]
        return [] if None in shown else cast(list[list[str]], shown)

    @classmethod
    def without(cls, operation: JSON, input_schema: JSON, hidden: frozenset[str]) -> JSON:
        if KEY not in operation:
            return cls._beneath.without(operation, input_schema, hidden)
        if "schema" not in (plan := operation[KEY]):
            return input_schema
        narrowed = cls._beneath.without(operation["operation"], plan["schema"], _hidden(plan, hidden))
        return input_schema if narrowed is plan["schema"] else schemas.mapped(narrowed, plan["params"], takes=True)

    @classmethod
    def also_hidden(cls, operation: JSON, hidden: frozenset[str]) -> frozenset[str]:
        if KEY not in operation:
            return cls._beneath.also_hidden(operation, hidden)
        plan = operation[KEY]
        computed = cls._beneath.also_hidden(operation["operation"], _hidden(plan, hidden))
        return computed | {new for old, new in _renames(plan) if old in computed}

    @classmethod
    def needs(cls, operation: JSON) -> Collection[str]:
        return cls._beneath.needs(operation["operation"] if KEY in operation else operation)

    @classmethod
    def own_labels(cls, operation: JSON, input_schema: JSON, *, writes: bool) -> Collection[str]:
        if KEY not in operation:
            return cls._beneath.own_labels(operation, input_schema, writes=writes)
        # A parameter's name in the system may say what it is, though the mapped one does not.
        renamed: JSON = {path[-1]: {} for path, rule in values.walk(operation[KEY]["params"]) if "name" in rule}
        both = input_schema | {"allOf": [*input_schema.get("allOf", ()), {"properties": renamed}]}
        return cls._beneath.own_labels(operation["operation"], both, writes=writes)

    @classmethod
    def danger(cls, operation: JSON, params: JSON) -> str:
        if KEY not in operation:
            return cls._beneath.danger(operation, params)
        try:
            return cls._beneath.danger(operation["operation"], values.sent(params, operation[KEY]["params"]))
        except values.Unmappable:
            return "Its parameters do not fit the tool's mapping."

    async def describe(self, document: Document | None) -> Description:
        return self.__mapped(await self._beneath.describe(self._own, document))

    async def describe_offline(self, document: Document | None) -> Description | None:
        description = await self._beneath.describe_offline(self._own, document)
        return description and self.__mapped(description)

    def __mapped(self, description: Description) -> Description:
        if not self.__mapping:
            return description
        filters = any("without" in vars(each) for each in self._beneath.__mro__ if each is not Adapter)
        return importer.describe(description, self.__mapping, filters=filters)

    async def preview(self, invocation: Invocation) -> Preview:
        if KEY not in invocation.operation:
            return await self._beneath.preview(self._own, invocation)
        plan = invocation.operation[KEY]
        preview = await self._beneath.preview(self._own, _unmapped(invocation))
        data = values.relabelled(preview.data, _hidden_labels(plan, invocation.hidden))
        if isinstance(data.get("rows"), list):
            data = data | {"rows": values.received(data["rows"], _sample_rules(plan, invocation.hidden))}
        return replace(preview, data=data)

    def execute(self, invocation: Invocation) -> Coroutine[None, None, Result]:
        if invocation.tenant_binds:  # They are about other tools too, which may be mapped though this one is not.
            invocation = replace(invocation, tenant_binds=[_unmapped_bind(*each) for each in invocation.tenant_binds])
        if KEY not in invocation.operation:
            return self._beneath.execute(self._own, invocation)
        return self._execute_mapped(invocation)

    async def _execute_mapped(self, invocation: Invocation) -> Result:
        plan = invocation.operation[KEY]
        try:
            result = await self._beneath.execute(self._own, _unmapped(invocation))
        except Business as fault:
            # An error may quote a field anywhere, so its name goes with it for the pipeline to hide.
            body = _shown(Result(fault.body), invocation, error=True).value
            fault.body = values.relabelled(body, _hidden_labels(plan, invocation.hidden))
            raise
        failed = bool(plan["error"]) and values.is_error(result.value, plan["error"])
        shown = _shown(result, invocation, error=failed)
        if failed:
            # The mapping says which replies are errors. It does not say that the system did nothing before one.
            raise Ambiguous("The system reported an error.", shown.value)
        return shown


def _steps(path: str, rules: JSON) -> list[str]:
    return [path] if path in rules else path.split(".")


def _unmapped(invocation: Invocation) -> Invocation:
    plan, approved = invocation.operation[KEY], invocation.approved
    try:
        params = values.sent(invocation.params, plan["params"])
    except values.Unmappable as exc:
        raise Permanent(f"A parameter {exc.problem.problem}.") from None
    hidden = _hidden(plan, invocation.hidden)
    if plan["error"] and "schema" in plan:  # Such an adapter does not even fetch what is hidden.
        field = f".{'.'.join(plan['error']['field'])}.".casefold()
        if any(f".{path.casefold()}." in field for path in hidden):
            raise Permanent("A grant hides the field by which this tool's errors are known, so nothing was sent.")
    if approved:
        labels = {new: old for old, new in _hidden_labels(plan, invocation.hidden).items()}
        approved = replace(approved, data=values.relabelled(approved.data, labels))
    return replace(
        invocation,
        operation=invocation.operation["operation"],
        params=params,
        hidden=hidden,
        approved=approved,
        reads_fields=invocation.reads_fields or bool(plan["result"] or plan["error"]),
    )


def _unmapped_bind(operation: JSON, steps: list[str]) -> tuple[JSON, list[str]]:
    if KEY not in operation:
        return operation, steps
    return operation["operation"], values.system_path(steps, operation[KEY]["params"])


def _shown(result: Result, invocation: Invocation, *, error: bool) -> Result:
    """The reply in mapped names. A renamed field is hidden here, where both of its names are known."""
    plan = invocation.operation[KEY]
    if renamed := [".".join(path) for path in values.hidden_paths(invocation.hidden, plan["result"])]:
        redactor = Redactor(renamed, params=invocation.params)
        redactor.without_fields(result.content)  # Learns the hidden values there, which the result may repeat.
        kept = redactor.error(result.value) if error else redactor.result(result.value)
        result = replace(result, content=redactor.result(result.content))
        headers = metadata.headers(redactor, result.headers)
        result = replace(result, value=kept, headers=headers, notices=(*result.notices, *redactor.notices))
        sent = values.sent(invocation.params, plan["params"])
        if result.next and not metadata.may_show_next(redactor, result.next, sent):
            result = replace(result, next=None, notices=(*result.notices, NO_NEXT))
    following = values.as_given(result.next, plan["params"])
    return replace(result, value=values.received(result.value, plan["result"]), next=following)


def _hidden(plan: JSON, hidden: Collection[str]) -> frozenset[str]:
    """What a grant hides, under the system's names as well."""
    found = {*hidden, *(".".join(path) for path in values.hidden_paths(hidden, plan["result"]))}
    for old, new in plan.get("aliases", ()):
        for above, dot, last in (path.rpartition(".") for path in hidden):
            if last.casefold() == new.casefold():
                found.add(above + dot + old)
    return frozenset(found)


def _hidden_labels(plan: JSON, hidden: Collection[str]) -> dict[str, str]:
    """The system's name for each field that is hidden by its new name alone, with that name."""
    names = {path.casefold() for path in hidden}
    return {old: new for old, new in _renames(plan) if new.casefold() in names}


def _renames(plan: JSON) -> list[tuple[str, str]]:
    """The system's name and the new one, for each result field that has both."""
    renames = [(path[-1], rule["name"]) for path, rule in values.walk(plan["result"]) if "name" in rule]
    return [*renames, *plan.get("aliases", ())]


def _sample_rules(plan: JSON, hidden: Collection[str]) -> JSON:
    """For a preview's `rows`, each with `before` and `after`: a column reads as the tool's own fields of that name."""
    names = {path.rpartition(".")[2].casefold() for path in hidden}
    columns: JSON = {}
    for path, rule in (*values.walk(plan["params"]), *values.walk(plan["result"])):
        if len(path) > 1 and "below" not in rule and path[-1].casefold() not in names:
            columns[path[-1]] = columns.get(path[-1], {}) | rule
    return {side: {"below": columns} for side in ("before", "after")}
