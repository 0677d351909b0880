"""The transcripts of docs/debugging.md are what ptxsim prints, apart from the times.

To rewrite them: python tests/test_debugging_guide.py
"""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
GUIDE = ROOT / "docs" / "debugging.md"
TRANSCRIPT = re.compile(r"(?<=```console\n)\$ (.*)\n((?:(?!```).*\n)*)")


def output_of(command):
    script = f'ptxsim() {{ "$0" -m ptxsim "$@"; }}; {command}'
    shell = ["sh", "-c", script, sys.executable]
    return subprocess.run(shell, cwd=ROOT, check=True, capture_output=True, text=True).stdout


def untimed(text):
    """Without cycles, and without the totals that depend on how long a spin lasts."""
    return re.sub(r"(?m)^  (time|L1 loads|L2 reads) .*|\b\d{4,} *", "", text)


def test_transcripts():
    transcripts = TRANSCRIPT.findall(GUIDE.read_text())
    assert transcripts
    for command, shown in transcripts:
        assert untimed(output_of(command)) == untimed(shown)


if __name__ == "__main__":
    GUIDE.write_text(TRANSCRIPT.sub(lambda match: f"$ {match[1]}\n{output_of(match[1])}", GUIDE.read_text()))
