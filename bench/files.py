"""The files adapter on a local file of a gigabyte: `python -m bench.files [MEGABYTES]`. Prints Markdown."""

import base64
import random
import sys
import tempfile
import time
from pathlib import Path

from bench.load import table
from bench.rig import Rig
from bench.sql import peak_growth

MEGABYTE = 1_000_000


def main(megabytes):
    block = random.Random(1).randbytes(MEGABYTE)
    with tempfile.TemporaryDirectory() as folder, Rig({"REACH_FILE_ROOTS": folder}) as rig:
        with Path(folder, "large.bin").open("wb") as file:
            file.writelines(block for _ in range(megabytes))
        rig.start()
        from registry import services

        services.save_connector("reports", "files", {"root": folder}, {}, by="operator")
        agent = rig.agent("bench", ["reports.read"])

        def read(first, count):
            began = time.perf_counter()
            for number in range(first, first + count):
                asked = {"path": "large.bin", "offset": number * MEGABYTE, "length": MEGABYTE}
                assert base64.b64decode(agent.call("reports.read", asked)["result"]["content"]) == block
            return f"{count / (time.perf_counter() - began):.0f}"

        read(0, 3)
        reads = {
            "Its last range": (megabytes - 1, 1),
            "A tenth of it": (0, megabytes // 10),
            "All of it": (0, megabytes),
        }
        table(
            [f"A file of {megabytes:,} MB, in ranges of 1 MB", "MB returned", "Peak memory growth, MB", "MB/s"],
            *(
                [title, f"{part[1]:,}", *peak_growth(rig.watched["web"], lambda part=part: read(*part))]
                for title, part in reads.items()
            ),
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
