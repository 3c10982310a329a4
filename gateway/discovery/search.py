"""Ranks tools for a query in plain words (BM25). Only the tools given count, so a rank says nothing of the others."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice, pairwise

from snowballstemmer.english_stemmer import EnglishStemmer

from registry.catalogue import LiveTool

MAX_WORDS = 30

# APIs and people have many words for the same few acts. The first of each line stands for the others.
_SAME = (
    "create add new make register insert post set",
    "delete remove destroy drop erase cancel rid",
    "update change edit modify patch put replace rename",
    "get show fetch retrieve read see view look detail what select",
    "list all which browse",
    "bulk many several multiple batch",
    "search find",
)
_FILLER = re.compile("a|an|the|of|to|for|in|on|at|by|with|and|or|is|are|be|as|its?|this|that|from|has|can|up|we|i|how")
_WORD = re.compile(r"[A-Z]{2,}s?(?![a-z])|[A-Z]?[a-z]+|[0-9]+|[\u3040-\u9fff]+|[^\W\d_]+")


@lru_cache(maxsize=50_000)
def _stem(word: str) -> str:
    return str(EnglishStemmer().stemWord(word))


_ACT = {_stem(word): f"act:{line.split()[0]}" for line in _SAME for word in line.split()}


def _terms(text: str) -> Iterator[str]:
    for word in map(str.lower, _WORD.findall(text)):
        if "\u3040" <= word[0] <= "\u9fff":  # Written without spaces, so pairs of characters stand for words.
            yield from (word[at : at + 2] for at in range(max(1, len(word) - 1)))
        elif not _FILLER.fullmatch(word):
            stem = _stem(word[:40])
            yield _ACT.get(stem, stem)


@lru_cache(maxsize=20_000)
def _weights(*texts: str) -> tuple[Counter[str], int]:
    """The name counts most, then the first line of the description."""
    weights: Counter[str] = Counter()
    for text, weight in zip(texts, (6, 3, 2, 1), strict=True):
        weights.update(dict.fromkeys(_terms(text), weight))
    return weights, sum(weight for weight in weights.values() if weight > 1)  # A long description costs nothing.


def _indexed(tool: LiveTool) -> tuple[Counter[str], int]:
    spec = tool.version.spec
    summary, _, rest = tool.description[:600].partition("\n")
    labels = [spec.method, re.sub(r"\{.*?\}", "", spec.path), *spec.tags, *tool.settings.tags, *tool.settings.aliases]
    return _weights(tool.name, summary[:200], " ".join(labels), f"{summary[200:]} {rest}")


def _joined(query: str) -> Iterator[str]:
    """Neighbours as a name might join them: "log in" as `login`, "garbage collection" as `gc`."""
    words = re.findall("[a-z]+", query.lower())[:MAX_WORDS]
    for first, second in pairwise(words):
        yield _stem(first + second)
        if min(len(first), len(second)) > 3:
            yield first[0] + second[0]


def rank(tools: Sequence[LiveTool], query: str) -> list[LiveTool]:
    """The tools that share a word with the query, best first."""
    indexed, scores = [_indexed(tool) for tool in tools], [0.0] * len(tools)
    usual = sum(size for _, size in indexed) / max(1, len(tools))
    for term in {*islice(_terms(query[:1000]), MAX_WORDS), *_joined(query[:1000])}:
        found = [(at, weights[term], size) for at, (weights, size) in enumerate(indexed) if term in weights]
        rarity = math.log(1 + (len(tools) - len(found) + 0.5) / (len(found) + 0.5))
        for at, weight, size in found:
            scores[at] += rarity * weight / (weight + 4 * (0.5 + 0.5 * size / (usual or 1)))
    order = sorted(range(len(tools)), key=lambda at: -round(scores[at], 9))
    return [tools[at] for at in order if scores[at]]
