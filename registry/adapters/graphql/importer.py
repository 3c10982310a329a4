"""Checks each operation against the system's schema, and makes it a tool."""

from dataclasses import replace
from typing import Any

import graphql as gql

from registry.adapters import documents
from registry.adapters.base import BadConfig, Description, Document, Limits, Risk, ToolSpec
from registry.adapters.graphql.config import GraphqlConfig
from registry.adapters.graphql.schemas import Typer


def read_schema(document: Document, limits: Limits) -> gql.GraphQLSchema:
    """From SDL, or from the JSON of an introspection in a `.json` file."""
    name, data = document.entry, document.files[document.entry]
    if len(data) > limits.document_bytes:
        raise BadConfig(f"{name} is larger than the limit of {limits.document_bytes:,} bytes.")
    if name.lower().endswith(".json"):
        return introspected(documents.parse(data, name, limits), name)
    try:
        # Servers print directives of their own without declaring them, and those do not concern a client.
        return gql.build_schema(data.decode("utf-8-sig"), assume_valid=True)
    except UnicodeDecodeError:
        raise BadConfig(f"{name}: The text is not UTF-8.") from None
    except gql.GraphQLError as error:
        raise BadConfig(f"{name}: {_placed(error)}") from None
    except TypeError as error:
        raise BadConfig(f"{name}: {error}") from None
    except RecursionError:
        raise BadConfig(f"{name}: It is nested too deep.") from None


def introspected(value: Any, name: str) -> gql.GraphQLSchema:
    try:
        return gql.build_client_schema(value.get("data", value), assume_valid=True)
    except (TypeError, LookupError, AttributeError, RecursionError, gql.GraphQLError):
        raise BadConfig(f"{name} is not a whole introspection result.") from None


def describe(config: GraphqlConfig, schema: gql.GraphQLSchema) -> Description:
    found = Description([])
    for name in sorted(config.scalars):
        if not gql.is_scalar_type(schema.get_type(name)):
            raise BadConfig(f"scalars.{name}: the schema has no such scalar.")
    for name, text in sorted(config.operations.items()):
        try:
            found.tools.append(_tool(name, text, schema, config, found.warnings))
        except gql.GraphQLError as error:
            raise BadConfig(f"operations.{name}: {_placed(error)}") from None
        except (TypeError, ValueError) as error:
            raise BadConfig(f"operations.{name}: {error}") from None
        except RecursionError:
            raise BadConfig(f"operations.{name}: It is nested too deep.") from None
    return found


def _tool(name: str, text: str, schema: gql.GraphQLSchema, config: GraphqlConfig, warnings: list[str]) -> ToolSpec:
    document = gql.parse(text)
    if not (operation := gql.get_operation_ast(document)):
        raise gql.GraphQLError("It must hold exactly one query or mutation.")
    kind, root = operation.operation.value, schema.get_root_type(operation.operation)
    if kind == "subscription":
        raise gql.GraphQLError("A subscription cannot be a tool.")
    if root is None:
        raise gql.GraphQLError(f"The schema has no {kind} type.")
    if errors := gql.validate(schema, document):
        raise errors[0]
    outdated = gql.validate(schema, document, [gql.NoDeprecatedCustomRule])
    warnings += [f"operations.{name}: {error.message}" for error in outdated]

    typer, selection = Typer(schema, document, config.scalars), (operation.selection_set, root, True)
    fields = {node.name.value: field for node, field, _ in typer.fields(*selection)}
    own = operation.description.value if operation.description else ""
    result, names = typer.result([selection]), ",".join(sorted(fields))
    return ToolSpec(
        name=name,
        description=own or " ".join(field.description for field in fields.values() if field.description),
        risk=Risk.READ if kind == "query" else Risk.WRITE,
        input_schema=typer.variables(operation),
        output_schema=result,
        operation={"kind": kind, "query": _for_the_wire(document), "fields": names, "steps": len(result["properties"])},
        method=kind.upper(),
        path=f"/{names}",
    )


def _for_the_wire(document: gql.DocumentNode) -> str:
    """Without descriptions, which servers from before the 2025 specification take for a syntax error."""

    class Undescribed(gql.Visitor):
        def leave(self, node: Any, *_: Any) -> Any:
            return replace(node, description=None) if getattr(node, "description", None) else None

    return gql.print_ast(gql.visit(document, Undescribed()))


def _placed(error: gql.GraphQLError) -> str:
    return error.message + "".join(f" (line {at.line}, column {at.column})" for at in (error.locations or ())[:1])
