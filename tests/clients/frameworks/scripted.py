"""What the three programs in this folder share. Each runs in the frameworks' own environment, with a scripted model.

    PROGRAM FOLDER start   Runs until it pauses, stores the run in FOLDER, and stays alive to be killed.
    PROGRAM FOLDER resume  Takes the stored run up again.

FOLDER/script.json has the model's turns, each a list of tool calls. Its last word is "done".
"""

import json
import sys
import time
from pathlib import Path

FOLDER, STAGE = Path(sys.argv[1]), sys.argv[2]
STATE = FOLDER / "state.json"


def turn(number):
    """The `(tool, arguments)` of the model's turn. Every turn is counted, in whichever process."""
    with (FOLDER / "turns").open("a") as turns:
        print(number, file=turns)
    script = json.loads((FOLDER / "script.json").read_text())
    return script[number] if number < len(script) else []


def paused(links):
    print(json.dumps({"paused": links}), flush=True)
    time.sleep(300)


def finished(output, results):
    """`results` has, for each tool call, whether the framework took it for a failure, and the model's text."""
    results = [{"failed": failed, **json.loads(text)} for failed, text in results]
    print(json.dumps({"output": output, "results": results}), flush=True)
