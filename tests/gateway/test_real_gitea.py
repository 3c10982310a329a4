import pytest

from tests import gitea, gitea_jobs
from tests.gitea_jobs import FILES, WANTED, WANTED_LINE

BUDGET = 50_000


@pytest.mark.slow
def test_an_agent_lists_reads_and_searches_by_what_answers_say_with_no_reply_over_the_budget(company):
    with gitea.running() as server:
        gitea_jobs.fill(server)
        agent = gitea_jobs.Agent(gitea_jobs.connect(company, server))
        direct = [
            issue
            for page in (1, 2, 3)
            for issue in server.api(gitea.ADMIN, "GET", f"{gitea_jobs.ADDRESS}/issues?page={page}")
        ]

        assert len(direct) == gitea_jobs.ISSUES and agent.list_issues() == direct
        assert agent.list_issues(["number"]) == [{"number": issue["number"]} for issue in direct]
        assert agent.read("settings.json") == FILES["settings.json"]
        assert agent.read("start.log") == FILES["start.log"]
        (found,) = agent.find("server.log", "error")

    assert len(FILES["server.log"]) > 3_000_000 and (found["line"], found["text"]) == (WANTED_LINE, WANTED)
    assert max(len(reply.response.content) for reply in agent.replies) <= BUDGET
