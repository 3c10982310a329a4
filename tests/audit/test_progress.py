import os
import pty
import sys
import termios
import time

import pytest

from audit import progress
from audit.progress import ERASE_LINE, ProgressLine


@pytest.fixture
def terminal(monkeypatch):
    """The screen's end of a terminal of 30 columns, and the program's."""
    screen, line = pty.openpty()
    termios.tcsetwinsize(line, (24, 30))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "REDRAW_SECONDS", 0.01)
    with open(screen, "rb", buffering=0) as shown, open(line, "w") as stream:
        yield shown, stream


def read_until(screen, text):
    seen = ""
    while text not in seen:
        seen += screen.read(4096).decode()
    return seen


def test_a_terminal_sees_the_progress_within_its_width_and_an_error_finds_a_clean_line(terminal, monkeypatch):
    screen, stream = terminal
    monkeypatch.setattr(sys, "stderr", stream)
    with pytest.raises(OSError), ProgressLine("Backing up") as line:
        assert list(line.measured([b"x" * 1_000_000] * 2)) == [b"x" * 1_000_000] * 2
        read_until(screen, "Backing up: 2 MB, ")
        line.begin("Checking the whole log")
        line.events(1_234_567)
        read_until(screen, f"Checking the whole log: 1,234{ERASE_LINE}")
        raise OSError
    os.write(stream.fileno(), b"No space.")
    assert read_until(screen, "No space.").endswith(f"{ERASE_LINE}No space.")


def test_a_pipe_gets_no_progress(capfd, monkeypatch):
    monkeypatch.setattr(progress, "REDRAW_SECONDS", 0.001)
    with ProgressLine("Verifying") as line:
        line.events(5)
        time.sleep(0.05)
    assert capfd.readouterr() == ("", "")
