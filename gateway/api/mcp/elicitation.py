"""A tool's questions as elicitation. The client sends the call again with the answers, so nothing is kept."""

from typing import Any

from gateway.discovery.tool_listing import ToolListing
from gateway.domain.answers import Refusal
from registry.adapters.base import JSON


def forms(questions: list[JSON]) -> JSON:
    return {"resultType": "input_required", "inputRequests": {each["param"]: _form(each) for each in questions}}


def _form(question: JSON) -> JSON:
    """It asks for text, which the pipeline converts where nothing is lost."""
    name, choices = question["param"].rpartition(".")[2], [str(choice) for choice in question["choices"]]
    field = {"type": "string"} | ({"enum": choices} if choices else {})
    schema = {"type": "object", "properties": {name: field}, "required": [name]}
    params = {"mode": "form", "message": question["question"], "requestedSchema": schema}
    return {"method": "elicitation/create", "params": params}


def answered(listing: ToolListing, tool: str, params: JSON, responses: JSON) -> JSON | None:
    """The parameters with the user's answers in them. None unless each question was put, so that all are put again."""
    try:
        found = listing.tool(tool)
        params = found.validator().read(params).params
        listing.ask_back(found, params)
    except Refusal as refusal:
        for question in refusal.error.get("questions", ()):
            match responses.get(question["param"]):
                case {"action": "accept", "content": dict(content)} if len(content) == 1:
                    (given,) = content.values()
                    value = next((choice for choice in question["choices"] if str(choice) == given), given)
                    params = _with(params, question["param"].split("."), value)
                case None:
                    return None
    return params


def _with(holder: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    if not isinstance(holder, dict):
        return holder  # No answer says which item of a list it is for, so the model gets the question.
    return holder | {path[0]: _with(holder.get(path[0], {}), path[1:], value)}
