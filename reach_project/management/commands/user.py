from argparse import ArgumentParser
from typing import Any

from django.contrib.auth.models import User
from django.core.management import CommandError

from reach_project.login import accounts
from reach_project.login.mfa_middleware import has_factor
from reach_project.management.base import OperatorCommand, read_secret
from reach_project.signin import access
from registry.staff import GROUPS


class Command(OperatorCommand):
    help = "Add, change, disable and list staff, and the people who sign in from their own clients."

    def add_arguments(self, parser: ArgumentParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        add = verbs.add_parser("add", help="add a person; prints a generated password, once")
        change = verbs.add_parser("set", help="replace a person's groups or email address, or enable them again")
        disable = verbs.add_parser(
            "disable",
            help="refuse a person's logins, end their logins and connections, and remove their second factors",
        )
        reset = verbs.add_parser(
            "reset", help="replace a person's password, remove their second factors and end their logins"
        )
        verbs.add_parser("list", help="list people")
        for verb in (add, change, disable, reset):
            verb.add_argument("name", metavar="NAME")
        for verb in (add, change):
            verb.add_argument("--group", nargs="*", action="extend", help=f"any of: {', '.join(GROUPS)}")
            verb.add_argument(
                "--member-of",
                nargs="*",
                action="extend",
                metavar="GROUP",
                help="groups that an agent's sign_in names; with only these, the person is not staff",
            )
            verb.add_argument("--email")
        for verb in (add, reset):
            verb.add_argument("--password-stdin", action="store_true", help="read the password from standard input")
        change.add_argument("--enable", action="store_true", help="let a disabled person log in again")

    def handle(self, *args: Any, **options: Any) -> None:
        match options["verb"]:
            case "add" | "reset":
                self._with_password(options)
            case "set":
                groups, email, enable = options["group"], options["email"], options["enable"]
                member_of = options["member_of"]
                if (groups, member_of, email) == (None, None, None) and not enable:
                    raise CommandError("Say what to set: --group, --member-of, --email or --enable.")
                person = accounts.change(
                    options["name"], groups=groups, member_of=member_of, email=email, enable=enable, by="operator"
                )
                self.say(f"Saved {person.username}. {_summary(person)}")
            case "disable":
                self.say(f"Disabled {accounts.disable(options['name'], by='operator').username}.")
            case "list":
                people = User.objects.order_by("username").prefetch_related("groups")
                rows = [
                    (
                        p.username,
                        "active" if p.is_active else "disabled",
                        _login(p),
                        _groups(p),
                        p.email,
                        ", ".join(access.groups_of(p)),
                    )
                    for p in people
                ]
                self.table([("NAME", "STATUS", "LOGIN", "GROUPS", "EMAIL", "MEMBER OF"), *rows])

    def _with_password(self, options: dict[str, Any]) -> None:
        password = read_secret("password") if options["password_stdin"] else accounts.generate_password()
        if options["verb"] == "add":
            groups, email = options["group"] or [], options["email"] or ""
            person = accounts.add(
                options["name"],
                password,
                groups=groups,
                member_of=options["member_of"] or [],
                email=email,
                by="operator",
            )
            self.say(f"Added {person.username}. {_summary(person)}")
        else:
            person = accounts.reset(options["name"], password, by="operator")
            still = "" if person.is_active else ", who stays disabled"
            self.say(f"Reset the password and the second factors of {person.username}{still}.")
        if not options["password_stdin"]:
            self.say("The password, shown only this once:")
            self.stdout.write(password)


def _login(person: User) -> str:
    if accounts.is_from_provider(person):
        return "oidc"
    return "password+mfa" if has_factor(person) else "password"


def _summary(person: User) -> str:
    """With the agents that they may use, so that a mistyped group shows at once."""
    text = f"Groups: {_groups(person)}."
    if member_of := access.groups_of(person):
        agents = ", ".join(agent.name for agent in access.agents_for(person)) or "no agent yet"
        text += f" Member of: {', '.join(member_of)}. May sign in to: {agents}."
    return text


def _groups(person: User) -> str:
    if not person.is_staff:
        return "not staff"
    return ", ".join(accounts.state(person)["groups"]) or "none"
