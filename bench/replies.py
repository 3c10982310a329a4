"""The bytes that a model receives from a real Gitea, directly and over MCP: `python -m bench.replies`."""

import shutil

import httpx

from bench.load import table
from bench.rig import Rig
from tests import gitea


def main():
    with Rig() as rig, gitea.running() as server:
        rig.start()
        from tests import gitea_jobs
        from tests.gitea_jobs import ADDRESS, FILES, ISSUES, WANTED

        gitea_jobs.fill(server)
        client = gitea_jobs.connect(rig.company, server)
        login = (gitea.ADMIN, gitea.PASSWORD)
        http = rig.enter_context(httpx.Client(base_url=server.api_url + ADDRESS, auth=login, trust_env=False))
        pages = [http.get("/issues")]
        while "next" in pages[-1].links:
            pages.append(http.get(pages[-1].links["next"]["url"]))

        def row(job, direct, is_done):
            agent = gitea_jobs.Agent(client)
            assert is_done(agent), job
            bodies = [len(reply.raise_for_status().content) for reply in direct]
            texts = [len(block["text"].encode()) for each in agent.replies for block in each["result"]["content"]]
            largest = max(len(each.response.content) for each in agent.replies)
            figures = [len(bodies), sum(bodies), len(agent.replies), sum(texts), largest]
            return [job, *(f"{figure:,}" for figure in figures)]

        def reading(job, name):
            return row(job, [http.get(f"/raw/{name}")], lambda agent: agent.read(name) == FILES[name])

        table(
            ["Job", "Direct: calls", "Bytes", "Gateway: calls", "Bytes of text", "Largest whole reply"],
            row(f"List {ISSUES} issues", pages, lambda agent: len(agent.list_issues()) == ISSUES),
            row(
                "The same, numbers and titles",
                pages,
                lambda agent: len(agent.list_issues(["number", "title"])) == ISSUES,
            ),
            reading("Read a small JSON file", "settings.json"),
            reading("Read a 120 KB file", "start.log"),
            row(
                "Find one line in a 3 MB file",
                [http.get("/raw/server.log")],
                lambda agent: agent.find("server.log", "error")[0]["text"] == WANTED,
            ),
        )


if __name__ == "__main__":
    if shutil.which("gitea"):
        main()
    else:
        print("Skipped the replies benchmark: it needs gitea.")
