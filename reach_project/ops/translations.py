"""Brings the Chinese catalogue up to date with the source, and compiles it: `make messages`. It needs GNU gettext.

Django's `makemessages` reads only marked strings, and the forms also show the keys and descriptions of pydantic models.
"""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import django
from django.utils.translation import templatize

ROOT = Path(__file__).parents[2]
PACKAGES = ("approvals", "audit", "gateway", "permissions", "reach_project", "registry")
CATALOGUE = ROOT / "reach_project/locale/zh_Hans/LC_MESSAGES/django.po"
KEYWORDS = ("gettext_noop", "gettext_lazy", "ngettext_lazy:1,2", "pgettext:1c,2", "pgettext_lazy:1c,2")

UNFOLD = (
    "Apply Filters",
    "Click to cancel",
    "Dark",
    "Filters",
    "Light",
    "No results found",
    "Reset filters",
    "Return to site",
    "Run",
    "Select action",
    "Select action to run",
    "Select all rows",
    "Select record",
    "System",
    "This page yielded into no results. Create a new item or reset your filters.",
    "Type to search",
)
"""Unfold has no catalogue. These of its strings show on our pages, and Django's own catalogues lack them."""


def extract(target: Path) -> None:
    """Write every string that the admin translates to a .pot file."""
    sources = sorted(str(path) for package in PACKAGES for path in (ROOT / package).rglob("*.py"))
    with TemporaryDirectory() as folder:
        texts = [templatize(path.read_text("utf-8")) for path in sorted((ROOT / "templates").rglob("*.html"))]
        texts.append("".join(f"gettext({words!r})\n" for words in sorted({*_words_of_forms(), *UNFOLD})))
        for number, text in enumerate(texts):
            sources.append(f"{folder}/{number}.py")
            Path(sources[-1]).write_text(text, "utf-8")
        keywords = [f"--keyword={keyword}" for keyword in KEYWORDS]
        _run("xgettext", "--language=Python", "--from-code=UTF-8", "--no-location", *keywords, "-o", target, *sources)


def update() -> None:
    with TemporaryDirectory() as folder:
        extract(found := Path(folder, "django.pot"))
        _run("msgmerge", "--quiet", "--no-fuzzy-matching", "--update", "--backup=none", "--no-wrap", CATALOGUE, found)
    _run("msgattrib", "--no-obsolete", "--no-location", "--no-wrap", "-o", CATALOGUE, CATALOGUE)
    _run("msgfmt", "--check-format", "--statistics", "-o", CATALOGUE.with_suffix(".mo"), CATALOGUE)


def _words_of_forms() -> Iterator[str]:
    # These load models, so Django must be set up first.
    from reach_project.admin import fields
    from reach_project.ops.reference import SECTIONS
    from registry import adapters

    for _title, _place, model in SECTIONS:
        yield from fields.words_of(model)
    for name in adapters.types():
        yield from fields.words_of(adapters.load(name).config_class)


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "reach_project.settings")
    django.setup()
    update()
