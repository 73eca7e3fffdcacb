"""Reads a guide's Markdown into the steps that its reader takes.

- A block whose first line is a comment with a file's name, such as `# work.py`, is that file.
- Any other `sh` block is commands, one on each line, and each has to exit with 0.
- A `text` block is all that the block before it prints. `…` stands for anything, and the amount of
  white space does not count.

HTML comments on the lines before a block of commands say more:

    <!-- not run: REASON -->  CI cannot run it. Only the flags of its keelmq commands are checked.
    <!-- terminal -->         It goes on running. The reader waits until its `text` has appeared.
    <!-- Ctrl-C -->           The reader first interrupts the latest such block.
    <!-- repeat -->           The reader repeats it until it does what the guide shows.
    <!-- status: N -->        Its commands exit with N.
    <!-- matches: REGEX -->   Its `text` is a sample that varies, and the output only has to match.
"""

import re
from dataclasses import dataclass
from pathlib import Path

BLOCK = re.compile(r"^((?:<!-- [^\n]* -->\n)*)```(\w*)\n(.*?)^```$", re.M | re.S)
MARK = re.compile(r"<!-- ([^:\n]+?)(?:: (.+))? -->")
MARKS = {"not run", "terminal", "Ctrl-C", "repeat", "status", "matches"}


@dataclass
class File:
    name: str
    text: str


@dataclass
class Commands:
    lines: list[str]
    marks: dict[str, str]
    shown: str | None = None

    def accepts(self, output: str) -> bool:
        if "matches" in self.marks:
            return all(re.search(self.marks["matches"], it) for it in (output, self.shown))
        if self.shown is None:
            return True
        shown = f"…{self.shown}…" if "terminal" in self.marks else self.shown
        pattern = ".*".join(re.escape(squeezed(it)) for it in shown.split("…"))
        return re.fullmatch(pattern, squeezed(output)) is not None


def squeezed(text: str) -> str:
    return " ".join(text.split())


def steps(path: Path) -> list[File | Commands]:
    text, found = path.read_text(encoding="utf-8"), []
    blocks = BLOCK.findall(text)
    assert text.count("```") == 2 * len(blocks), "an indented block would not be run"
    assert text.count("<!--") == sum(it[0].count("<!--") for it in blocks), "a mark has no block"
    for comments, language, body in blocks:
        marks = dict(MARK.findall(comments))
        assert marks.keys() <= MARKS and marks.get("not run") != "", comments
        if name := re.match(r"# (\w+\.\w+)\n", body):
            found.append(File(name[1], body))
        elif language == "text":
            assert isinstance(found[-1], Commands) and found[-1].shown is None, body
            found[-1].shown = body
        else:
            assert language == "sh", f"this is no file, commands or output: {body}"
            found.append(Commands(body.replace("\\\n", "").splitlines(), marks))
    return found
