"""JSON Schemas for the variables and the result of a valid GraphQL operation."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import graphql as gql

from audit import exactjson
from registry.adapters.base import JSON
from registry.adapters.schemas import closed_object, described, nullable

_SCALARS: dict[str, JSON] = {
    "Int": {"type": "integer", "minimum": -(2**31), "maximum": 2**31 - 1},
    "Float": {"type": "number"},
    "String": {"type": "string"},
    "ID": {"type": "string"},
    "Boolean": {"type": "boolean"},
}

# A selection, the type that it selects from, and whether it is sure to apply.
Selection = tuple[gql.SelectionSetNode, Any, bool]


class Typer:
    """Serves one operation, with its fragments."""

    def __init__(self, schema: gql.GraphQLSchema, document: gql.DocumentNode, scalars: Mapping[str, str]) -> None:
        self._schema, self._document, self._scalars = schema, document, scalars
        self._fragments = {
            each.name.value: each for each in document.definitions if isinstance(each, gql.FragmentDefinitionNode)
        }
        self._inputs: dict[str, gql.GraphQLInputObjectType] = {}

    def variables(self, operation: gql.OperationDefinitionNode) -> JSON:
        properties, required, uses = {}, [], _uses(self._schema, self._document)
        for variable in operation.variable_definitions or ():
            name, kind = variable.variable.name.value, gql.type_from_ast(self._schema, variable.type)
            own = variable.description.value if variable.description else None
            properties[name] = described(self._value(kind), own or uses.get(name))
            if variable.default_value:
                properties[name]["default"] = _literal(variable.default_value, kind)
            elif gql.is_non_null_type(kind):
                required.append(name)
        definitions: JSON = {}
        while waiting := self._inputs.keys() - definitions.keys():
            definitions |= {name: self._input(self._inputs[name]) for name in sorted(waiting)}
        return closed_object(properties, required) | ({"$defs": definitions} if definitions else {})

    def result(self, selections: Sequence[Selection]) -> JSON:
        by_key: dict[str, list[tuple[gql.FieldNode, gql.GraphQLField, bool]]] = {}
        for selection in selections:
            for node, field, sure in self.fields(*selection):
                by_key.setdefault((node.alias or node.name).value, []).append((node, field, sure))
        properties = {}
        for key, found in by_key.items():
            below = [
                (node.selection_set, gql.get_named_type(field.type), sure or len(found) == 1)
                for node, field, sure in found
                if node.selection_set
            ]
            field = found[0][1]
            properties[key] = described(self._value(field.type, below), field.description)
        return closed_object(properties, [key for key, found in by_key.items() if any(sure for _, _, sure in found)])

    def fields(
        self, selections: gql.SelectionSetNode, parent: Any, sure: bool
    ) -> Iterator[tuple[gql.FieldNode, gql.GraphQLField, bool]]:
        """The fields of one level, out of their fragments, and whether each is always in the result."""
        for node in selections.selections:
            always = sure and not any(each.name.value in ("skip", "include") for each in node.directives or ())
            if isinstance(node, gql.FieldNode):
                yield node, cast(gql.GraphQLField, self._schema.get_field(parent, node.name.value)), always
                continue
            fragment: Any = self._fragments[node.name.value] if isinstance(node, gql.FragmentSpreadNode) else node
            on = self._schema.get_type(fragment.type_condition.name.value) if fragment.type_condition else parent
            yield from self.fields(fragment.selection_set, on, always and (on is parent or gql.is_object_type(parent)))

    def _value(self, kind: Any, below: Sequence[Selection] = ()) -> JSON:
        inner = gql.get_nullable_type(kind)
        schema: JSON
        if isinstance(inner, gql.GraphQLList):
            schema = {"type": "array", "items": self._value(inner.of_type, below)}
        elif isinstance(inner, gql.GraphQLEnumType):
            schema = {"type": "string", "enum": list(inner.values)}
        elif isinstance(inner, gql.GraphQLInputObjectType):
            self._inputs[inner.name] = inner
            schema = {"$ref": f"#/$defs/{inner.name}"}
        elif isinstance(inner, gql.GraphQLScalarType):
            custom = {"title": inner.name} | (
                {"type": self._scalars[inner.name]} if inner.name in self._scalars else {}
            )
            schema = dict(_SCALARS.get(inner.name) or described(custom, inner.description))
        else:
            schema = self.result(below)
        return schema if gql.is_non_null_type(kind) else _or_null(schema)

    def _input(self, kind: gql.GraphQLInputObjectType) -> JSON:
        properties = {name: described(self._value(each.type), each.description) for name, each in kind.fields.items()}
        required = [name for name, each in kind.fields.items() if gql.is_required_input_field(each)]
        just_one = {"minProperties": 1, "maxProperties": 1} if kind.is_one_of else {}
        return described(closed_object(properties, required) | just_one, kind.description)


def _or_null(schema: JSON) -> JSON:
    if "$ref" in schema:
        return {"anyOf": [schema, {"type": "null"}]}
    return nullable(schema)


def _literal(node: gql.ValueNode, kind: Any) -> Any:
    """A default as a variable's value, so that grants and approvers see it. graphql-core's reading rounds numbers."""
    kind = gql.get_nullable_type(kind) if kind else None
    if isinstance(node, gql.NullValueNode):
        return None
    if isinstance(kind, gql.GraphQLList) or isinstance(node, gql.ListValueNode):
        items = node.values if isinstance(node, gql.ListValueNode) else [node]
        return [_literal(item, getattr(kind, "of_type", None)) for item in items]
    if isinstance(node, gql.ObjectValueNode):
        types = {name: field.type for name, field in getattr(kind, "fields", {}).items()}
        return {each.name.value: _literal(each.value, types.get(each.name.value)) for each in node.fields}
    if isinstance(node, gql.IntValueNode | gql.FloatValueNode) and getattr(kind, "name", "") != "ID":
        return exactjson.parse(node.value.encode(), max_depth=1)
    return cast(Any, node).value


def _uses(schema: gql.GraphQLSchema, document: gql.DocumentNode) -> dict[str, str]:
    """What the schema says of the argument or the input field that each variable fills."""
    info, found = gql.TypeInfo(schema), {}

    class Uses(gql.Visitor):
        def enter_variable(self, node: gql.VariableNode, _key: Any, parent: Any, *_: Any) -> None:
            filled: Any = None
            if isinstance(parent, gql.ArgumentNode) and not info.get_directive():
                filled = info.get_argument()
            elif isinstance(parent, gql.ObjectFieldNode):
                filled = getattr(gql.get_named_type(info.get_parent_input_type()), "fields", {}).get(parent.name.value)
            if filled and filled.description:
                found[node.name.value] = filled.description

    gql.visit(document, gql.TypeInfoVisitor(info, Uses()))
    return found
