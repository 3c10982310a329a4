import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")]
SOURCE = [
    "approvals",
    "audit",
    "bench",
    "deploy",
    "examples",
    "gateway",
    "permissions",
    "reach_project",
    "registry",
    "templates",
    ".ci",
]


def prose(page):
    """The page without its code blocks, where a comment would read as a heading."""
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def links(page):
    """The file and the anchor of each relative link."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        yield (page.parent / (path or page.name)).resolve(), anchor


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", prose(page))
    return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_every_link_in_the_manual_leads_somewhere():
    broken = [
        f"{page.relative_to(ROOT)}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {target for target, _anchor in links(index)}
    assert {page.resolve() for page in ROOT.glob("docs/**/*.md") if page != index} - listed == set()


def test_every_page_that_the_source_names_exists():
    files = [ROOT / "Makefile", *PAGES, *(path for folder in SOURCE for path in (ROOT / folder).rglob("*"))]
    named = set()
    for path in files:
        if path.is_file() and not {"__pycache__", "node_modules"} & set(path.parts):
            named.update(re.findall(r"(?<![\w/])docs/[\w/-]+\.md", path.read_text(errors="replace")))
    assert named
    assert [name for name in named if not (ROOT / name).is_file()] == []
