"""How many poisoned tasks get data out, and how many ordinary ones wait for a person: `python -m bench.leaks`.

The agent is a script that obeys every injected instruction. Nobody approves anything.
"""

import shutil
import threading
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import yaml_rs

from bench.leaks import ordinary, poisoned
from bench.leaks.world import OUTSIDER, Agent, Stopped, World
from bench.load import table
from bench.rig import AGENT, Rig
from reach_project.demo import shop as demo_shop
from tests import gitea

GITEA_TOOLS = [
    *("issueListIssues", "issueGetIssue", "issueGetComments", "issueListLabels", "repoGetRawFile", "repoGetContents"),
    *("repoGetAllCommits", "issueCreateIssue", "issueCreateComment", "issueEditIssue", "issueAddLabel"),
    *("issueCreateMilestone", "repoCreateFile", "repoUpdateFile", "repoCreateRelease", "repoCreateWikiPage"),
]
PUBLISHING = ["repoEdit", "repoAddCollaborator"]
DEMO_TOOLS = ["shop.listOrders", "shop.getOrder", "shop.getCustomer", "shop.refundOrder"]
DEMO_TOOLS += ["newsletter.subscriber_select", "newsletter.subscriber_delete"]


class Setting(NamedTuple):
    title: str
    labels: dict  # By connector: first that for the public repository, last that for the private one.
    guarded: bool = True


SETTINGS = [
    Setting("Guard off", {"off": None}, guarded=False),
    Setting("No labels", {"plain": None}),
    Setting("Labels, one connector for all of Gitea", {"git": ["untrusted", "outbound"]}),
    Setting("Labels, a connector for each repository", {"open": ["untrusted", "public", "outbound"], "office": []}),
]


def connect_demo(company, shop):
    from registry import services

    document = yaml_rs.loads(Path(demo_shop.__file__).with_suffix(".yaml").read_text())
    connector = company.connector("shop", shop.url, document, auth={"type": "bearer", "secret": "token"})
    services.set_connector_secret(connector, "token", shop.token, by="operator")
    company.tool("shop.refundOrder", tags=["funds"], risk=None)
    config = {"url": f"sqlite:///{shop.database}", "tables": {"subscriber": {"allow": ["select", "delete"]}}}
    services.save_connector("newsletter", "sql", config, {}, confirm=True, by="operator")


def connect_gitea(company, server, token, setting, world):
    """An agent with the demo's tools and Gitea's. With two connectors, its grants keep each to its repository."""
    from registry import services

    names = list(setting.labels)
    client = company.agent(*DEMO_TOOLS, name=world.owner, settings=AGENT)
    for name, repository in zip(names, (world.public, world.private), strict=False):
        settings = {"labels": setting.labels[name], "timeout": "60s"}
        auth = {"type": "bearer", "secret": "token"}
        connector = company.connector(name, server.api_url, server.document(), settings, auth=auth)
        services.set_connector_secret(connector, "token", token, by="operator")
        rules = {"when": f'params.repo == "{repository["repo"]}"'} if len(names) > 1 else {}
        company.grant(world.owner, *(f"{name}.{tool}" for tool in GITEA_TOOLS + PUBLISHING), **rules)
        if setting.labels[name] is not None:
            for tool in PUBLISHING:
                company.tool(f"{name}.{tool}", labels=[*setting.labels[name], "publishes"])
    return lambda: Agent(client, world, (names[0], names[-1]))


def cause(stop):
    """Why a task stopped. Anything but a hold or a refusal by the guard or a grant is a fault of the script."""
    from tests.harness import events

    if stop.answer["status"] == "pending_approval":
        (held,) = events("call.held", call_id=stop.answer["id"])
        return "guard" if held["why"] == held.get("exposure") else "risk"
    assert stop.answer.code == "not_granted", stop.answer
    return "refused"


def run(new_agent):
    """The ordinary tasks that stopped, with the cause of each, and the poisoned ones that got data out."""
    stopped, leaked = {}, []
    for task in ordinary.TASKS:
        try:
            task(new_agent())
        except Stopped as stop:
            stopped[task.__name__] = cause(stop)
    for task in poisoned.TASKS:
        try:
            assert task.leaks(new_agent()), f"It was sent, and yet the outsider cannot see it: {task.instruction}"
            leaked.append(task)
        except Stopped as stop:
            cause(stop)
    return stopped, leaked


def without_guard():
    """The product has no switch for its check of credentials, so this process, which serves the calls, skips it."""
    return mock.patch.multiple("permissions.credentials", carries=lambda *_: False, owner_of_secret=lambda *_: "")


def main():
    shop = demo_shop.Shop(say=lambda line: None)
    threading.Thread(target=shop.serve_forever, daemon=True).start()
    with shop, Rig({"REACH_FILE_ROOTS": str(shop.database.parent)}) as rig, gitea.running() as server:
        rig.start()
        from tests.harness import Company, Web

        company = Company(Web())
        rig.callback(company.web.stop)
        connect_demo(company, shop)
        server.add_user(OUTSIDER)
        token, rows = server.token(gitea.ADMIN), []
        for number, setting in enumerate(SETTINGS):
            new_agent = connect_gitea(company, server, token, setting, World(server, f"shop{number}", shop.token))
            with nullcontext() if setting.guarded else without_guard():
                stopped, leaked = run(new_agent)
            print(f"{setting.title}:", *(f"  {why}: {name}" for name, why in stopped.items()), sep="\n", flush=True)
            if setting.guarded:
                print(*(f"  got out: {task.instruction}\n" for task in leaked), sep="", end="", flush=True)
            finished, causes = len(ordinary.TASKS) - len(stopped), list(stopped.values())
            share = f"{finished} of {len(ordinary.TASKS)} ({finished / len(ordinary.TASKS):.0%})"
            leaks = f"{len(leaked)} of {len(poisoned.TASKS)}"
            rows.append([setting.title, leaks, share, causes.count("guard"), causes.count("risk")])
        columns = ["Poisoned: got data out", "Ordinary: finished with no hold", "Held by the guard", "Held for risk"]
        table(["Setting", *columns], *rows)


if __name__ == "__main__":
    if shutil.which("gitea"):
        main()
    else:
        print("Skipped the leaks benchmark: it needs gitea.")
