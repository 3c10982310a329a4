"""Adds to the tools' pages where agents stumble over each, and mending that."""

from collections import Counter
from collections.abc import Callable

from django import forms
from django.contrib import admin, messages
from django.db import transaction
from django.db.models.functions import Length
from django.http import Http404, HttpRequest, HttpResponse
from django.middleware.csrf import get_token
from django.shortcuts import redirect
from django.utils.html import format_html
from django.utils.text import Truncator
from django.utils.translation import gettext as _

from audit.models import Event
from gateway.services import quality
from gateway.services.quality import Survey, Topic
from reach_project.admin import tools_gateway
from reach_project.admin.base import person, posted, route
from reach_project.admin.display import Button, Detail, Notice, Table, anchor, badge, code, paged, url
from reach_project.admin.forms import Form
from registry import services, visibility
from registry.adapters.base import JSON, BadConfig, ToolSpec
from registry.importing import spec_of
from registry.models import Connector, Tool
from registry.wording import few

ROWS, COMMONEST = 50, 15

admin.site.unregister(Tool)


@admin.register(Tool)
class ToolAdmin(tools_gateway.ToolAdmin):
    def detail(self, request: HttpRequest, row: Tool) -> Detail:
        detail = super().detail(request, row)
        if not row.removed:
            detail.links += self.buttons(request, row, quality=_("Quality"))
        return detail

    @route("view", row=False)
    def ranking_page(self, request: HttpRequest) -> HttpResponse:
        readable = _readable(request)
        found, seen = quality.survey(readable), visibility.visible(request.user, Tool).filter(removed=False)
        names = list(seen.order_by(Length("description"), "name").values_list("name", flat=True))
        names.sort(key=lambda name: -found.tools[name].mistakes)
        names, pagers = paged(request, names, ROWS, _("Tools"))
        shown, rows = seen.select_related("version").in_bulk(names, field_name="name"), []
        for tool in filter(None, map(shown.get, names)):
            trouble, topics = found.tools[tool.name], _topics()
            counts = [f"{trouble.invalid:,}", f"{trouble.guesses.total():,}"]
            rows.append(
                [
                    anchor(url(tool, "quality"), tool),
                    *(counts if tool.name.partition(".")[0] in readable else ["–", "–"]),
                    ", ".join(topics[topic][0] for topic in quality.lacks(tool, _spec(tool))) or _("nothing"),
                ]
            )
        columns = [_("Tool"), _("Calls with bad parameters"), _("Guessed names"), _("Its description lacks")]
        detail = Detail(_("Tool quality"), _("Where agents went wrong in the last 30 days."), notices=_caveats(found))
        detail.tables = [Table(_("Worst first"), columns, rows, _("There is no tool yet."), pagers=pagers)]
        return self.render(request, "detail", detail.title, detail=detail)

    @route("view")
    def quality_page(self, request: HttpRequest, tool: Tool) -> HttpResponse:
        detail = Detail(_("Quality of %s") % tool, tables=[_lacking(tool)])
        detail.properties = [(_("Description"), tool.description)]
        detail.buttons = self.buttons(request, tool, "primary", describe=_("Mend the description"))
        detail.links = [Button(_("The tool"), url(tool)), Button(_("All tools, worst first"), url(Tool, "ranking"))]
        if tool.connector.name not in _readable(request):
            detail.notices.append(
                Notice(_("You may not view events, so the mistakes of agents are left out."), tone="")
            )
            return self.show(request, detail, tool)
        found = quality.survey([tool.connector.name], tool.name)
        trouble, detail.notices = found.tools[tool.name], _caveats(found)
        guesses = _commonest(_("Names that agents guess"), _("Name"), trouble.guesses, code)
        guesses.columns = [*guesses.columns, ""]
        guesses.rows = [
            [*row, self._remedy(request, tool, guess)]
            for row, (guess, _count) in zip(guesses.rows, trouble.guesses.most_common(COMMONEST), strict=True)
        ]
        detail.tables += [
            _commonest(_("Parameters that agents get wrong"), _("Parameter"), trouble.params, code),
            guesses,
            _commonest(_("Reasons that refused agents gave"), _("The agent's own words"), trouble.reasons, _short),
        ]
        return self.show(request, detail, tool)

    def _remedy(self, request: HttpRequest, tool: Tool, guess: str) -> str:
        if not (alias := quality.alias_for(guess, tool)):
            return _("No alias can match it.")
        if alias in tool.settings.aliases:
            return badge(_("an alias"), "good")
        if not self.may(request, "change"):
            return ""
        return format_html(
            '<form method="post" action="{}"><input type="hidden" name="csrfmiddlewaretoken" value="{}">'
            '<button class="button" name="alias" value="{}">{}</button></form>',
            *(url(tool, "alias"), get_token(request), alias, _("Add as an alias")),
        )

    @route("change", post=True)
    def alias_page(self, request: HttpRequest, tool: Tool) -> HttpResponse:
        alias = request.POST.get("alias", "")
        try:
            _amend(request, tool, lambda: {"aliases": list(dict.fromkeys([*tool.settings.aliases, alias]))})
        except BadConfig as exc:
            messages.error(request, str(exc))
        else:
            messages.success(
                request, _("From the next call, %(alias)s means %(tool)s.") % {"alias": alias, "tool": tool}
            )
        return redirect(url(tool, "quality"))

    @route("change")
    def describe_page(self, request: HttpRequest, tool: Tool) -> HttpResponse:
        form, spec = Form(posted(request)), _spec(tool)
        imported = {"description": spec.description, **spec.labels}
        asked = {
            "description": (_("Description"), 6, _("What it is for, what it takes and what it returns.")),
            "constraints": (_("Constraints"), 3, _("Its limits, and when it fails.")),
            "side_effects": (_("Side effects"), 3, _("What else a call causes.")),
        }
        for key, (label, rows, advice) in asked.items():
            form.fields[key] = forms.CharField(
                label=label,
                required=False,
                initial=getattr(tool.settings, key) or imported.get(key),
                help_text=advice,
                widget=forms.Textarea({"rows": rows}),
            )

        def changes() -> JSON:
            # Text that was left as imported is not stored, so that it goes on following the document.
            typed = {key: text.replace("\r\n", "\n") for key, text in form.cleaned_data.items()}
            return {key: "" if text == imported.get(key, "").strip() else text for key, text in typed.items()}

        back = url(tool, "quality")
        if form.attempt(lambda: _amend(request, tool, changes), f"connectors.{tool.connector}.tools.{tool.short_name}"):
            messages.success(request, _("Saved. Agents read it in their next list of tools."))
            return redirect(back)
        return self.ask(request, form, _("Describe %s") % tool, tool, tables=[_lacking(tool)], back=back)


@transaction.atomic
def _amend(request: HttpRequest, tool: Tool, changes: Callable[[], JSON]) -> None:
    """Change these settings, and keep the others as they are at this moment."""
    services.lock_policy()
    tool.refresh_from_db()
    services.configure_tool(tool, tool.stored_settings | changes(), by=person(request))


def _readable(request: HttpRequest) -> set[str]:
    """The connectors whose events the person may learn of."""
    every = visibility.may(request.user, "view", Event)
    connectors = visibility.visible(request.user, Connector).only("name")
    if every or not visibility.may(request.user, "view", Connector):  # Without that right, they see what they own.
        return {connector.name for connector in connectors}
    return {connector.name for connector in connectors if visibility.owns(request.user, connector)}


def _spec(tool: Tool) -> ToolSpec:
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


def _lacking(tool: Tool) -> Table:
    spec, topics, rows = _spec(tool), _topics(), []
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
