"""Three everyday jobs on a real Gitea, done by a scripted agent that knows only what the answers tell it."""

import base64

from tests import gitea
from tests.gateway.api.mcp_wire import Wire

REPOSITORY = {"owner": gitea.ADMIN, "repo": "work"}
ADDRESS = f"/repos/{gitea.ADMIN}/work"
ISSUES = 66
# Parsing it, or changing its line ends, would alter it.
SETTINGS = '{\r\n\t"price": 1.10,\r\n  "id": 9007199254740993,  "name": "caf\\u00e9 镕"\r\n}\r\n\r\n'.encode()
WANTED_LINE, WANTED = 41_234, "ERROR the disk /dev/sdb is full"


def log():
    lines = [
        f"INFO request {number:06} was served in {number % 97:02} ms by worker {number % 7}, ok"
        for number in range(56_000)
    ]
    lines[WANTED_LINE - 1] = WANTED
    return "\n".join(lines).encode()


FILES = {"settings.json": SETTINGS, "server.log": log(), "start.log": log()[:120_000]}


def fill(server):
    server.add_repository(gitea.ADMIN, REPOSITORY["repo"], private=True)
    for number in range(1, ISSUES + 1):
        issue = {"title": f"Issue {number}", "body": "Saving fails after the session has ended. " * 10}
        server.api(gitea.ADMIN, "POST", f"{ADDRESS}/issues", issue)
    for name, data in FILES.items():
        server.api(gitea.ADMIN, "POST", f"{ADDRESS}/contents/{name}", {"content": base64.b64encode(data).decode()})


def connect(company, server):
    """An agent that may list issues and read files, through a connector made from Gitea's own document."""
    from registry import services

    auth = {"type": "bearer", "secret": "token"}
    connector = company.connector("git", server.api_url, server.document(), auth=auth)
    services.set_connector_secret(connector, "token", server.token(gitea.ADMIN), by="operator")
    return company.agent("git.issueListIssues", "git.repoGetRawFile")


class Agent:
    """It speaks MCP, and keeps every reply."""

    def __init__(self, client):
        self._wire, self.replies = Wire(client), []

    def _call(self, name, arguments):
        self.replies.append(self._wire.send("tools/call", {"name": name, "arguments": arguments}))
        answer = self.replies[-1]["result"]["structuredContent"]
        assert answer["status"] == "succeeded", answer
        return answer

    def _whole(self, answer):
        """The list or text that an answer begins."""
        result, call = answer["result"], answer["id"]
        while "cut" in answer:
            (rest,) = answer["cut"]["rest"]
            answer = self._call("reach_result", {"id": call, **rest})
            result = result + answer["result"]
        return result

    def list_issues(self, fields=None):
        issues, following = [], {"params": REPOSITORY}
        while following:
            answer = self._call("reach_call", {"tool": "git__issueListIssues", "fields": fields, **following})
            issues += self._whole(answer)
            following = answer.get("next")
        return issues

    def read(self, name):
        return self._whole(self._call("git__repoGetRawFile", REPOSITORY | {"filepath": name})).encode()

    def find(self, name, text):
        answer = self._call("git__repoGetRawFile", REPOSITORY | {"filepath": name})
        return self._call("reach_result", {"id": answer["id"], "find": text})["result"]
