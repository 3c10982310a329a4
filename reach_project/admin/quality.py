"""The pages that show where agents stumble over tools."""

from collections import Counter
from collections.abc import Callable

from django.db.models.functions import Length
from django.http import Http404, HttpRequest
from django.middleware.csrf import get_token
from django.utils.html import format_html
from django.utils.text import Truncator
from django.utils.translation import gettext as _

from audit.models import Event
from gateway.services import quality
from gateway.services.quality import Survey, Topic
from reach_project.admin.display import Button, Detail, Notice, Table, anchor, badge, code, paged, url
from registry import visibility
from registry.adapters.base import ToolSpec
from registry.importing import spec_of
from registry.models import Connector, Tool
from registry.wording import few

ROWS, COMMONEST = 50, 15


def ranking(request: HttpRequest) -> Detail:
    readable = _readable(request)
    found = quality.survey(readable)
    visible = visibility.visible(request.user, Tool).filter(removed=False)
    names = list(visible.order_by(Length("description"), "name").values_list("name", flat=True))
    names.sort(key=lambda name: -found.tools[name].mistakes)
    names, pagers = paged(request, names, ROWS, _("Tools"))
    shown = visible.select_related("version").in_bulk(names, field_name="name")
    topics, rows = _topics(), []
    for tool in filter(None, map(shown.get, names)):
        counts = ["–", "–"]
        if tool.name.partition(".")[0] in readable:
            trouble = found.tools[tool.name]
            counts = [f"{trouble.invalid:,}", f"{trouble.guesses.total():,}"]
        lacks = ", ".join(topics[topic][0] for topic in quality.lacks(tool, current_spec(tool)))
        rows.append([anchor(url(tool, "quality"), tool), *counts, lacks or _("nothing")])
    columns = [_("Tool"), _("Calls with bad parameters"), _("Guessed names"), _("Its description lacks")]
    detail = Detail(_("Tool quality"), _("Where agents went wrong in the last 30 days."), notices=_caveats(found))
    detail.tables = [Table(_("Worst first"), columns, rows, _("There is no tool yet."), pagers=pagers)]
    return detail


def of_tool(request: HttpRequest, tool: Tool) -> Detail:
    detail = Detail(_("Quality of %s") % tool, tables=[lacking(tool)])
    detail.properties = [(_("Description"), tool.description)]
    detail.links = [Button(_("The tool"), url(tool)), Button(_("All tools, worst first"), url(Tool, "ranking"))]
    if tool.connector.name not in _readable(request):
        detail.notices.append(Notice(_("You may not view events, so the mistakes of agents are left out."), tone=""))
        return detail
    found = quality.survey([tool.connector.name], tool.name)
    trouble, detail.notices = found.tools[tool.name], _caveats(found)
    guesses = _commonest(_("Names that agents guess"), _("Name"), trouble.guesses, code)
    guesses.columns = [*guesses.columns, ""]
    guesses.rows = [
        [*row, _remedy(request, tool, guess)]
        for row, (guess, _count) in zip(guesses.rows, trouble.guesses.most_common(COMMONEST), strict=True)
    ]
    detail.tables += [
        _commonest(_("Parameters that agents get wrong"), _("Parameter"), trouble.params, code),
        guesses,
        _commonest(_("Reasons that refused agents gave"), _("The agent's own words"), trouble.reasons, _short),
    ]
    return detail


def _remedy(request: HttpRequest, tool: Tool, guess: str) -> str:
    alias = quality.alias_for(guess, tool)
    if not alias:
        return _("No alias can match it.")
    if alias in tool.settings.aliases:
        return badge(_("an alias"), "good")
    if not visibility.may(request.user, "change", Tool):
        return ""
    return format_html(
        '<form method="post" action="{}"><input type="hidden" name="csrfmiddlewaretoken" value="{}">'
        '<button class="button" name="alias" value="{}">{}</button></form>',
        *(url(tool, "alias"), get_token(request), alias, _("Add as an alias")),
    )


def _readable(request: HttpRequest) -> set[str]:
    """The connectors whose events the person may learn of."""
    every = visibility.may(request.user, "view", Event)
    connectors = visibility.visible(request.user, Connector).only("name")
    if every or not visibility.may(request.user, "view", Connector):  # Without that right, they see what they own.
        return {connector.name for connector in connectors}
    return {connector.name for connector in connectors if visibility.owns(request.user, connector)}


def current_spec(tool: Tool) -> ToolSpec:
    if tool.version is None:
        raise Http404
    return spec_of(tool.version.spec)


def _topics() -> dict[Topic, tuple[str, str]]:
    return {
        "purpose": (_("purpose"), _("Say what it is for, in more than the words of its name.")),
        "inputs": (_("inputs"), _("Explain these parameters:")),
        "outputs": (_("outputs"), _("It has no result schema, so say what it returns.")),
        "side effects": (_("side effects"), _("It changes data. Say what a call causes.")),
        "typical errors": (_("typical errors"), _("Say when it fails, and what to do then.")),
    }


def lacking(tool: Tool) -> Table:
    spec = current_spec(tool)
    topics, rows = _topics(), []
    for topic in quality.lacks(tool, spec):
        name, advice = topics[topic]
        rows.append([name, f"{advice} {few(quality.undescribed(tool, spec), 10)}" if topic == "inputs" else advice])
    return Table(_("What its description lacks"), [_("Topic"), _("What to write")], rows, _("Nothing was found."))


def _commonest(title: str, column: str, counts: Counter[str], cell: Callable[[str], str]) -> Table:
    if len(counts) > COMMONEST:
        title += _(": the %(most)d commonest of %(all)s") % {"most": COMMONEST, "all": f"{len(counts):,}"}
    rows = [[cell(text), f"{count:,}"] for text, count in counts.most_common(COMMONEST)]
    return Table(title, [column, _("Refused calls")], rows, _("None in the last 30 days."))


def _short(text: str) -> str:
    return Truncator(text).chars(300)


def _caveats(found: Survey) -> list[Notice]:
    text = _("The counts are too low: only the newest %(rows)s refusals and %(names)d commonest names were read.")
    limits = {"rows": f"{quality.MOST_REFUSALS:,}", "names": quality.MOST_NAMES}
    return [] if found.complete else [Notice(text % limits)]
