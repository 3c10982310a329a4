"""How long `reach test` takes for a thousand tests, start-up included: `python -m bench.policy`."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.load import table

TOOLS, TESTS, RUNS, MOST_SECONDS = 125, 1000, 5, 5


def write(folder):
    amount = {"type": "object", "required": ["amount"], "properties": {"amount": {"type": "number"}}}
    body = {"required": True, "content": {"application/json": {"schema": amount}}}
    paths = {
        f"/things{n}": {
            "post": {"operationId": f"add{n}", "requestBody": body, "responses": {"200": {"description": "OK"}}}
        }
        for n in range(TOOLS)
    }
    document = {"openapi": "3.1.0", "info": {"title": "ERP", "version": "1"}, "paths": paths}
    (folder / "erp.json").write_text(json.dumps(document))
    lines = ["connectors:", "  erp: {openapi: erp.json, base_url: 'http://127.0.0.1:9'}"]
    lines += ["agents:", "  helpdesk: {roles: [support], user: asserted}", "roles:", "  support:", "    grants:"]
    for n in range(TOOLS):
        lines.append(f"      - tools: [erp.add{n}]")
        lines += [f"        when: params.body.amount <= {500 + n}", "        approve_when: params.body.amount > 100"]
    (folder / "reach.yaml").write_text("\n".join(lines))

    lines = ["tests:"]
    for n in range(TESTS):
        amount, expect = [(n % 100, "allowed"), (101 + n % 300, "held"), (1000 + n, "refused")][n % 3]
        lines += [f"  - name: test {n}", "    agent: helpdesk", f"    user: user{n}", f"    tool: erp.add{n % TOOLS}"]
        lines += [f"    params: {{body: {{amount: {amount}}}}}", f"    expect: {expect}"]
    (folder / "reach.test.yaml").write_text("\n".join(lines))


def main():
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder))
        command = [sys.executable, "-m", "reach_project", "test", folder, folder, "--junit", f"{folder}/report.xml"]
        seconds, cpu = [], []
        for _ in range(RUNS):
            began, used = time.perf_counter(), sum(os.times()[2:4])
            done = subprocess.run(command, capture_output=True, text=True, check=True)
            seconds.append(time.perf_counter() - began)
            cpu.append(sum(os.times()[2:4]) - used)
            assert done.stdout == f"{TESTS:,} passed, 0 failed.\n", done.stdout
    median = statistics.median(seconds)
    row = [
        f"{TESTS:,} tests, {TOOLS} tools and grants",
        f"{median:.2f}",
        f"{max(seconds):.2f}",
        f"{statistics.median(cpu):.2f}",
    ]
    table([f"reach test, {RUNS} runs", "Median s", "Slowest s", "CPU s"], row)
    if median >= MOST_SECONDS:
        sys.exit(f"It should take under {MOST_SECONDS} s.")


if __name__ == "__main__":
    main()
