"""Cuts a filtered outcome down to its budget. What is left is valid JSON of the same shape, and says where it ends."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from msgspec import structs

from audit import exactjson
from gateway.calls.outlines import outline
from gateway.calls.selecting import Selected, Steps, spell_path
from gateway.domain import content
from gateway.domain.answers import Cut, Outcome
from gateway.domain.reading import ResultBudget, Selection
from registry.adapters.base import JSON

NOTICE = "This is only the first part. Read on, or search it, with {reader}. `cut.rest` has the arguments for the rest."
BLOCK_BYTES = 64  # What MCP puts around each content block.
SMALL_FIELD = 300  # An object keeps such fields, as `total` or `cursor`, even where they follow a long one.
MOST_SHARES = 4  # Long fields of one object that each get a part.
_BYTES_FIELDS = ("base64", "blob")


def parts_of(outcome: Outcome) -> JSON:
    """What the system said, by the names that `Selection.part` takes."""
    parts = {"result": outcome.result, "content": outcome.content, "error": (outcome.error or {}).get("upstream")}
    return {name: value for name, value in parts.items() if value is not None}


def size_of(outcome: Outcome, budget: ResultBudget) -> int:
    """No less than the bytes of the reply. A model is not charged for media by the byte, so they do not count."""
    said = [outcome.result, outcome.content, outcome.error, outcome.notices, outcome.headers, outcome.next, outcome.cut]
    blocks = _blocks(outcome, budget)
    if not blocks:
        return budget.spent + budget.cost(exactjson.dumps(said))
    attached = {data for block in blocks if (data := content.bytes_in(block))}
    free = _media(blocks)
    files = sum(len(data) for block in blocks if (data := content.bytes_in(block)) and data not in free)
    encoded = exactjson.dumps(content.without_bytes(said, attached))
    return budget.spent + budget.cost(encoded) + files + BLOCK_BYTES * len(blocks)


def _blocks(outcome: Outcome, budget: ResultBudget) -> list[JSON]:
    if not budget.over_mcp:
        return []
    items = [*(content.blocks_of(outcome.result, outcome.blocks_at) or ()), *(outcome.content or ())]
    return [content.as_block(item, "") for item in items]


def _media(blocks: list[JSON]) -> set[str]:
    """The first images and audio, as many as one reply may hold."""
    found, room = set(), content.MOST_MEDIA_BYTES
    for block in blocks:
        room -= len(block.get("data", ""))
        if "data" in block and room >= 0:
            found.add(block["data"])
    return found


def fit(outcome: Outcome, budget: ResultBudget, selection: Selection, selected: Selected | None = None) -> Outcome:
    """The outcome itself if it fits. `selection` and `selected` say how its result was taken from the stored one."""
    if size_of(outcome, budget) <= budget.size:
        return outcome
    parts = parts_of(outcome)
    sizes = {name: len(exactjson.as_text(value).encode()) for name, value in parts.items()}
    if not sizes:
        return outcome
    longest = max(sizes, key=sizes.__getitem__)
    shape = outline(parts[longest], budget.size // 20)
    reader = "reach_result" if budget.over_mcp else "POST /v1/calls/{id}/result"
    free, room = _media(_blocks(outcome, budget)), budget.size - budget.spent
    while True:
        cutter = _Cutter(budget, free)
        first = cutter.share(parts, room, ())
        if cutter.ends:
            # The matches of a search have no paths of their own, so only their list can be read on.
            ends = [(steps, offset) for steps, offset in cutter.ends if len(steps) == 1 or not selection.find]
            rest = [_rest(steps, offset, selection, selected, parts) for steps, offset in ends]
            shorter = _with_parts(outcome, first).noting(NOTICE.format(reader=reader))
            shorter = structs.replace(shorter, cut=Cut(bytes=sum(sizes.values()), outline=shape, rest=rest))
        else:
            shorter = outcome
        size = size_of(shorter, budget)
        if size <= budget.size or room <= 0:
            return shorter
        room -= min(max(size - budget.size, room // 50, 16), room // 2 + 1)


def _with_parts(outcome: Outcome, parts: JSON) -> Outcome:
    error = outcome.error
    if error and "error" in parts:
        error = error | {"upstream": parts["error"]}
    return structs.replace(outcome, result=parts.get("result"), content=parts.get("content"), error=error)


def _rest(steps: Steps, offset: int, selection: Selection, selected: Selected | None, parts: JSON) -> JSON:
    """The arguments that read on from `offset` of the value at `steps`."""
    part, *below = steps
    above, start = (selected.steps, selected.start) if selected else ((), 0)
    fields = _fields_below(selection.fields, below) if part == "result" else []
    whole, limit = parts[str(part)], 0
    if not below:
        if selection.limit:
            limit = len(whole) - offset
        offset += start
    elif isinstance(below[0], int):
        below[0] += start
    if selected:
        part = selection.part
    named = {
        "part": "" if part == "result" else part,
        "path": spell_path((*above, *below)),
        "fields": fields,
        "find": selection.find,
        "limit": limit,
    }
    return {key: value for key, value in named.items() if value} | {"offset": offset}


def _fields_below(fields: Sequence[str], steps: Sequence[str | int]) -> list[str]:
    keys = [step for step in steps if isinstance(step, str)]
    paths = [path.split(".") for path in fields]
    if any(path == keys[: len(path)] for path in paths):
        return []
    return [".".join(path[len(keys) :]) for path in paths if path[: len(keys)] == keys]


class _Cutter:
    """Takes the first part of a value, and notes each place at which it stopped."""

    def __init__(self, budget: ResultBudget, free: Collection[str]) -> None:
        self.ends: list[tuple[Steps, int]] = []
        self._budget, self._free = budget, free

    def share(self, fields: JSON, room: int, steps: Steps) -> JSON:
        """All the fields. Short ones stay whole, and the long ones share the room that is left."""
        room -= self._cost(dict.fromkeys(fields, 0))
        kept = {}
        for done, key in enumerate(sorted(fields, key=lambda key: self._cost(fields[key]))):
            kept[key] = self._first(fields[key], room // (len(fields) - done), (*steps, key))
            room -= self._cost(kept[key])
        return {key: kept[key] for key in fields}

    def _cost(self, value: Any) -> int:
        return self._budget.cost(exactjson.dumps(content.without_bytes(value, self._free)))

    def _first(self, value: Any, room: int, steps: Steps) -> Any:
        if not (value and isinstance(value, str | list | dict)) or self._cost(value) <= room:
            return value
        if isinstance(value, str):
            return self._text(value, room, steps)
        if isinstance(value, list):
            return list(self._leading(enumerate(value), room, steps).values())
        if self._can_share(value, room):
            return self.share(value, room, steps)
        return self._leading(value.items(), room, steps)

    def _can_share(self, fields: JSON, room: int) -> bool:
        long = 0
        for key, value in fields.items():
            cost = self._cost(value)
            long += cost > SMALL_FIELD
            room -= self._cost(key) + min(cost, SMALL_FIELD) + 4
            if room < 0 or long > MOST_SHARES:
                return False
        return True

    def _leading(self, members: Iterable[tuple[Any, Any]], room: int, steps: Steps) -> dict[Any, Any]:
        """Whole members, as a record is of most use whole. One that would waste half of the room is cut too."""
        kept: dict[Any, Any] = {}
        half, full = room // 2, False
        for step, value in members:
            room -= self._cost(step) + 4 if isinstance(step, str) else 2
            cost = self._cost(value)
            if full or (cost > room and (room <= 0 or (kept and room < half))):
                self.ends.append((steps, len(kept)))
                break
            full = cost > room
            kept[step] = self._first(value, room, (*steps, step)) if full else value
            room -= cost
        return kept

    def _text(self, text: str, room: int, steps: Steps) -> str:
        end = min(len(text), max(room, 0))
        if steps[-1] in _BYTES_FIELDS or (steps[-1] == "data" and content.is_base64(text)):
            end = 0  # The beginning of a file is a broken file.
        while end and (cost := self._cost(text[:end])) > room:
            end = end * room // cost
        end = text.rfind("\n", end * 4 // 5, end) + 1 or end
        self.ends.append((steps, end))
        return text[:end]
