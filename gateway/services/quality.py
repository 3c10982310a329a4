"""Where agents stumble over a tool, from the refusals in the audit log, and what its description does not say."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal

from django.db.models import TextField
from django.db.models.expressions import RawSQL
from django.utils import timezone
from rapidfuzz import fuzz, process, utils

from audit import exactjson
from audit.models import Event
from registry import paths
from registry.adapters.base import JSON, Risk, ToolSpec
from registry.models import Tool

PERIOD = timedelta(days=30)
MOST_REFUSALS = 10_000  # Of known tools, and as many again of unknown names.
MOST_NAMES = 500  # Each is compared with every tool.
NEAR = 60  # As for the suggestions that a refused agent gets.
FEWEST_WORDS = 3

Topic = Literal["purpose", "inputs", "outputs", "side effects", "typical errors"]

_WORD = re.compile(r"[^\W\d_a-zA-Z]|[A-Z]?[a-z]+|[A-Z]+(?![a-z])")  # Some scripts have no spaces: count their letters.
_OUTPUTS = re.compile(r"\b(returns?|respon(ds?|se)|results?|gives|answers|outputs?)\b", re.IGNORECASE)
_ERRORS = re.compile(r"\b(errors?|fail\w*|refus\w+|reject\w*|invalid|not found|40\d|422)\b", re.IGNORECASE)


@dataclass
class Trouble:
    """What went wrong with one tool. Each count is of refused calls."""

    invalid: int = 0
    params: Counter[str] = field(default_factory=Counter)
    guesses: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)

    @property
    def mistakes(self) -> int:
        return self.invalid + self.guesses.total()


@dataclass
class Survey:
    tools: dict[str, Trouble] = field(default_factory=lambda: defaultdict(Trouble))
    complete: bool = True  # False where a cap left refusals or names unread.


def survey(connectors: Collection[str], tool: str = "") -> Survey:
    """The trouble with the tools of these connectors, or with just one of them."""
    found = Survey()
    one = {"tool": tool} if tool else {}
    for name, bad, reason in _refusals(found, ["bad_params", "reason"], connector__in=connectors, **one):
        trouble = found.tools[name]
        if bad:
            trouble.invalid += 1
            trouble.params.update({re.sub(r"\.\d+(?=\.|$)", "", path) for path in exactjson.loads(bad)})
        if reason:
            trouble.reasons[reason] += 1
    unknown = _refusals(found, ["error,code"], connector="")
    guessed = Counter(name for name, code in unknown if code == "not_granted")
    found.complete &= len(guessed) <= MOST_NAMES
    for guess, meant in _meant([name for name, _count in guessed.most_common(MOST_NAMES)]):
        if meant.partition(".")[0] in connectors:
            found.tools[meant].guesses[guess] = guessed[guess]
    return found


def _refusals(found: Survey, details: list[str], **columns: Any) -> list[Any]:
    """The newest, each as its tool and these details. Their parameters stay in the database."""
    # PostgreSQL reads no JSON that spells a NUL, and an agent's words may.
    sql = r"replace(data, '\u0000', '\ufffd')::json #>> %s::text[]"
    parts = [RawSQL(sql, [f"{{{path}}}"], output_field=TextField()) for path in details]
    recent = Event.objects.filter(type="call.refused", at__gte=timezone.now() - PERIOD, **columns)
    rows = list(recent.order_by("-at").values_list("tool", *parts)[: MOST_REFUSALS + 1])
    found.complete &= len(rows) <= MOST_REFUSALS
    return rows[:MOST_REFUSALS]


def _split(guess: str) -> tuple[str, str]:
    connector, _dot, name = (guess if "." in guess else guess.replace("__", ".", 1)).rpartition(".")
    return connector, name


def _meant(guesses: list[str]) -> Iterator[tuple[str, str]]:
    """Each guess with the tools nearest to it. One that names a connector is never shown with another's tools."""
    everywhere: dict[str, str] = {}
    within: dict[str, dict[str, str]] = defaultdict(dict)
    for name in Tool.objects.filter(removed=False).values_list("name", flat=True):
        connector, _dot, short = name.partition(".")
        everywhere[name] = within[connector][name] = utils.default_process(short)
    for guess in guesses:
        connector, short = _split(guess)
        if f"{connector}.{short}" not in everywhere:
            choices = within.get(connector.partition(".")[0], everywhere)
            near = process.extract(utils.default_process(short[:100]), choices, scorer=fuzz.ratio, score_cutoff=NEAR)
            yield from ((guess, name) for _short, score, name in near if score == near[0][1])


def alias_for(guess: str, tool: Tool) -> str:
    """The alias that would make this guess reach the tool. None can, where it names another connector."""
    connector, short = _split(guess)
    fits = connector in ("", tool.name.partition(".")[0]) and re.fullmatch(r"[A-Za-z0-9_-]{1,128}", short)
    return short if fits else ""


def lacks(tool: Tool, spec: ToolSpec) -> list[Topic]:
    """What a model is not told. It looks for words, and cannot judge whether they are true."""
    effects = tool.settings.side_effects or spec.labels.get("side_effects", "")
    text = _told(tool, spec)
    named = {word.casefold() for word in _WORD.findall(f"{tool.short_name} {tool.method} {tool.path}")}
    words = [word.casefold() for word in _WORD.findall(tool.description)]
    said: dict[Topic, object] = {
        "purpose": len(words) >= FEWEST_WORDS and not named.issuperset(words),
        "inputs": not undescribed(tool, spec),
        "outputs": spec.output_schema or _OUTPUTS.search(text),
        "side effects": tool.risk == Risk.READ or effects,
        "typical errors": _ERRORS.search(text),
    }
    return [topic for topic, there in said.items() if not there]


def undescribed(tool: Tool, spec: ToolSpec) -> list[str]:
    """The parameters, and their direct fields, that neither the schema nor the description explains."""
    root, mentioned = spec.input_schema, set(re.findall(r"\w+(?:-\w+)*", _told(tool, spec)))

    def fields(schema: JSON) -> JSON:
        return {
            key: each for part in paths.alternatives(root, schema) for key, each in part.get("properties", {}).items()
        }

    leaves: JSON = {}
    for name, schema in fields(root).items():
        leaves |= {f"{name}.{key}": each for key, each in fields(schema).items()} or {name: schema}
    return [
        path
        for path, schema in leaves.items()
        if path.rpartition(".")[2] not in mentioned
        and not any(part.get("description") or part.get("enum") for part in paths.alternatives(root, schema))
    ]


def _told(tool: Tool, spec: ToolSpec) -> str:
    notes = (getattr(tool.settings, key) or spec.labels.get(key, "") for key in ("constraints", "side_effects"))
    return " ".join([tool.description, *notes])
