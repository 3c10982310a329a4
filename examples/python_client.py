"""List tools, call one, and wait for a held call. Set REACH_URL, REACH_AGENT and REACH_SECRET."""

from agent_reach_client import Client, Rejected

with Client() as reach:
    print("Tools:", *(tool.name for tool in reach.tools()))
    print("Order:", reach.call("erp.getOrder", {"id": 7}).result)

    answer = reach.submit("erp.cancelOrder", {"id": 7}, reason="The customer asked for it.")
    if answer.approval:
        print("Approve it at", answer.approval.url)
    try:
        answer = reach.wait(answer)
        print("Outcome:", answer.status, answer.result)
    except Rejected as rejected:
        print("Rejected:", rejected.comment)
