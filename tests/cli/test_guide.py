"""Every command in the guide runs, in order, with the status that the guide gives."""

import re
import shlex
from pathlib import Path

GUIDE = Path(__file__).parents[2] / "docs" / "command-line.md"


def test_the_guide(run):
    lines = [line for block in re.findall(r"```sh\n(.*?)```", GUIDE.read_text(), re.S) for line in block.splitlines()]
    commands = set()
    for line in lines:
        program, *arguments = shlex.split(line, comments=True)
        assert program == "maxpost"
        stated = re.search(r"# status (\d)", line)
        outcome = run(*arguments, status=int(stated[1]) if stated else 0)
        assert outcome.out or stated or "-o" in arguments
        commands.add(arguments[0])
    assert commands == {"fit", "predict", "groups", "score", "update", "dist", "fuse", "info", "compare"}
