"""The slips that a person can make in a grant: each key and path misspelt, given another type, or put elsewhere."""

import copy
import re
import string

import yaml

PATH = re.compile(r"(?<![\w'\".])[a-z_]+(\.[a-z_]+)*(?![\w('\"])")
NOT_PATHS = {"in", "true", "false", "null"}
CONDITIONS = ("when", "approve_when")


def as_yaml(grant):
    return yaml.safe_dump({"roles": {"support": {"grants": [grant]}}}, sort_keys=False, width=1000)


def slips(grant, rng):
    """Each as its kind, the key, path or constant that it changed, and the text of a `reach.yaml`."""
    for place, value in _entries(grant):
        if place[0] == "tools":
            continue
        for kind, changed in _changed(grant, place, value, rng):
            yield kind, place[-1], as_yaml(changed)
        if place[-1] in CONDITIONS:
            for kind, part, source in _conditions(value, rng):
                yield kind, part, as_yaml(_with(grant, place, source))
    yield from (("layout", "", text) for text in _laid_out(as_yaml(grant)))


def _entries(holder, above=()):
    pairs = holder.items() if isinstance(holder, dict) else enumerate(holder)
    for key, value in pairs:
        yield (*above, key), value
        if isinstance(value, dict | list):
            yield from _entries(value, (*above, key))


def _at(grant, place):
    for key in place:
        grant = grant[key]
    return grant


def _with(grant, place, value):
    changed = copy.deepcopy(grant)
    _at(changed, place[:-1])[place[-1]] = value
    return changed


def _moved(grant, old, new):
    changed = copy.deepcopy(grant)
    target = _at(changed, new[:-1])
    target[new[-1]] = _at(changed, old[:-1]).pop(old[-1])
    return changed


def _changed(grant, place, value, rng):
    *above, key = place
    if isinstance(key, str):
        for kind, name in _paths(key, rng):
            yield kind, _moved(grant, place, (*above, name))
        mappings = [(), *(at for at, each in _entries(grant) if isinstance(each, dict))]
        for other in mappings:
            if other[: len(place)] != place and key not in _at(grant, other):
                yield "misplaced", _moved(grant, place, (*other, key))
    for other in _retyped(value):
        yield "retyped", _with(grant, place, other)
    if isinstance(value, str) and PATH.fullmatch(value):
        yield from ((kind, _with(grant, place, path)) for kind, path in _paths(value, rng))


def _misspelt(word, rng):
    at = rng.randrange(len(word))
    before, letter, after = word[:at], word[at], word[at + 1 :]
    found = [
        before + after,
        before + letter * 2 + after,
        before + after[:1] + letter + after[1:],
        before + rng.choice(string.ascii_lowercase) + after,
        rng.choice([word.capitalize(), word.upper(), f"{word}s", f"{word} "]),
        re.sub(r"_(.)", lambda found: rng.choice([found[1].upper(), f"-{found[1]}"]), word),
    ]
    return [each for each in dict.fromkeys(found) if each != word]


def _paths(path, rng):
    steps = path.split(".")
    for at, step in enumerate(steps):
        before, after = steps[:at], steps[at + 1 :]
        yield from (("misspelt", ".".join([*before, word, *after])) for word in _misspelt(step, rng))
        yield "misplaced", ".".join(before + after)
        yield "misplaced", ".".join([*before, step, step, *after])
        yield "misplaced", ".".join([*before, rng.choice([f"{step}[]", f"{step}[*]", f"{step}.*", "*"]), *after])
    yield from (("misplaced", f"{root}.{path}") for root in ("params", "result", "body", "$"))
    if len(steps) > 1:
        yield "misplaced", ".".join([*steps[:-2], steps[-1], steps[-2]])
        yield from (("misplaced", ".".join(steps[:-1]) + sign + steps[-1]) for sign in "/_ ")
    if "_" in path:
        yield "misplaced", path.replace("_", ".")


def _retyped(value):
    yield from (None, "", [], {}, [value], {"value": value})
    if isinstance(value, list):
        yield from (", ".join(value), " ".join(value), [", ".join(value)], dict.fromkeys(value))
    elif isinstance(value, dict):
        yield from (list(value), [f"{key}: {item}" for key, item in value.items()], str(value))
    else:
        yield from (str(value), f"'{value}'", f"${{{value}}}")


def _conditions(source, rng):
    def put(found, text):
        return source[: found.start()] + text + source[found.end() :]

    for found in PATH.finditer(source):
        if found[0] not in NOT_PATHS:
            yield from ((kind, found[0], put(found, path)) for kind, path in _paths(found[0], rng))
    for found in re.finditer(r"'\w+'|\b(\d+|true|false)\b", source):
        bare = found[0].strip("'")
        yield from (("retyped", found[0], put(found, text)) for text in (bare, f"'{bare}'", f"[{found[0]}]", "null"))
        if found[0] != bare and bare.isalpha():
            yield from (("misspelt", found[0], put(found, f"'{word}'")) for word in _misspelt(bare, rng))
    for found in re.finditer(r"\b(string|double)(?=\()", source):
        yield "retyped", found[0], put(found, "")


def _laid_out(text):
    lines = text.splitlines()
    for at, line in enumerate(lines[5:], start=5):  # The first five open the role and name the tool.
        key, colon, value = line.partition(": ")
        changed = [f"  {line}", f" {line}", line[2:], line.replace(": ", ":", 1), line.replace(":", "", 1)]
        if colon:
            bare = yaml.safe_load(value)
            changed += [f"{key}: {bare}", f"{key}: # {bare}", f"{key}: &{bare}", f"{key}:\n{line}"]
        yield from ("\n".join([*lines[:at], each, *lines[at + 1 :], ""]) for each in changed)
