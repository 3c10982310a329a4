"""An XML-RPC connector's configuration. Nothing is offered that `methods` does not name or match."""

import json
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from audit import exactjson
from registry.adapters.base import JSON, Risk, Strict
from registry.adapters.http.config import HttpConfig, SecretName, Url
from registry.adapters.names import tool_names

METHOD_NAME = r"[A-Za-z0-9_.:/-]{1,200}"
Kind = Literal["string", "int", "double", "boolean", "datetime", "base64", "array", "struct", "any"]
_BY_NAME = BeforeValidator(lambda given: {"type": given} if isinstance(given, str) else given)


class Value(Strict):
    type: Kind = "string"
    description: str = ""
    required: bool = True
    items: "Annotated[Value, _BY_NAME] | None" = None
    fields: "dict[str, Annotated[Value, _BY_NAME]] | None" = None

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if (self.items and self.type != "array") or (self.fields is not None and self.type != "struct"):
            raise ValueError("`items` goes with `type: array`, and `fields` with `type: struct`")
        return self


class Parameter(Value):
    """One position: the agent's, by `name`, or a constant `value`, or a `secret`."""

    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")] | None = None
    # A decimal would be stored as a string. XML-RPC has only doubles, so a float loses nothing.
    value: Annotated[Any, BeforeValidator(lambda given: json.loads(exactjson.dumps(given)))] = None
    secret: SecretName | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(each is not None for each in (self.name, self.value, self.secret)) != 1:
            raise ValueError("needs exactly one of `name`, `value` and `secret`")
        return self


class Method(Strict):
    method: Annotated[str, Field(pattern=f"^{METHOD_NAME}$")] | None = None  # Where it is not the key.
    description: str = ""
    risk: Risk | None = None
    params: tuple[Parameter, ...] = ()  # A list, since a stored mapping does not keep its order.

    @model_validator(mode="after")
    def _positions_work(self) -> Self:
        names, required = [each.name for each in self.params if each.name], [each.required for each in self.params]
        if len(set(names)) < len(names):
            raise ValueError("two of `params` share a name")
        if required != sorted(required, reverse=True):
            raise ValueError("only the last of `params` can be optional, since they go by position")
        return self


class XmlRpcConfig(HttpConfig):
    base_url: Url = Field(description="The XML-RPC endpoint, such as https://stock.internal/RPC2.")
    methods: dict[
        Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:/*-]{1,200}$")],
        Annotated[Method, BeforeValidator(lambda given: {} if given is None else given)],
    ] = Field(
        min_length=1,
        description="The methods to offer, such as `stock.level: {risk: read, params: [{name: sku}]}`. "
        'A pattern, such as `"stock.*": {}`, takes them from the server\'s own list.',
    )

    def secret_names(self) -> set[str]:
        params = (each for method in self.methods.values() for each in method.params)
        return super().secret_names() | {each.secret for each in params if each.secret}

    def destination(self) -> JSON:
        """A secret that moved to another method or position could be stored there, or echoed."""
        places = {
            key: [method.method, [each.secret or each.value for each in method.params]]
            for key, method in self.methods.items()
            if any(each.secret for each in method.params)
        }
        return super().destination() | ({"secret_params": places} if places else {})

    def is_classified(self, tool: str, path: str) -> bool:
        declared = sorted(key for key in self.methods if "*" not in key)
        keys = dict(zip(tool_names([(key, "", "") for key in declared]), declared, strict=True))
        if tool in keys:
            return self.methods[keys[tool]].risk is not None
        return any(method.risk and fnmatchcase(path, f"/{key}") for key, method in self.methods.items())

    def route(self) -> JSON:
        return self.model_dump(mode="json", exclude={"methods"})
