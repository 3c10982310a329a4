"""How often search puts the right tool in the first five: `python -m bench.search`. Needs `REACH_TEST_CORPUS`.

The queries are model-labelled, each written for a tool drawn at random. The ranking was adjusted after one run on
queries-tuning.tsv; queries-fresh.tsv was written after that, so keep it out of any tuning.
"""

import csv
import os
import re
import statistics
import time
from pathlib import Path

from bench.load import table
from bench.rig import Rig

HERE = Path(__file__).parent
CORPUS = Path(os.environ.get("REACH_TEST_CORPUS", "corpus"), "openapi")


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines(), delimiter="\t"))


def main():
    with Rig() as rig:
        rig.start()
        from registry import adapters, importing, services

        tools = []
        for file in (row["file"] for row in rows(CORPUS / "SOURCES.tsv")):
            document = adapters.load("rest").collect(CORPUS / file, importing.limits())
            name, nowhere = re.split(r"\W", file)[0], {"base_url": "http://127.0.0.1:9"}
            tools += services.save_connector(name, "rest", nowhere, {}, document=document, by="operator")[1].added
        agent = rig.agent("searcher", tools)
        header = [f"Search over {len(tools)} tools", "In the first five", "First", "Median ms"]
        table(header, *(score(agent, tools, name) for name in ("tuning", "fresh")))


def score(agent, tools, name):
    places, times = [], []
    for row in rows(HERE / f"queries-{name}.tsv"):
        assert row["tool"] in tools, row
        began = time.perf_counter()
        found = list(agent.tools(q=row["query"], limit=5))
        times.append(1000 * (time.perf_counter() - began))
        places.append(found.index(row["tool"]) if row["tool"] in found else None)
        if places[-1] is None:
            print(f"Missed: {row['query']} ({row['tool']})")
    hits = len(places) - places.count(None)
    return [f"{len(places)} {name} queries", hits, places.count(0), f"{statistics.median(times):.0f}"]


if __name__ == "__main__":
    main() if CORPUS.is_dir() else print(
        "Skipped the search benchmark: it needs the documents that REACH_TEST_CORPUS names."
    )
