"""The pages of the manual, and their code blocks, links and headings."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")])

_FENCE = re.compile(r"^( *)```(.*)\n((?:.*\n)*?)\1```$", re.MULTILINE)


@dataclass
class Block:
    line: int
    language: str
    marks: dict[str, str]
    text: str


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks(text):
    for found in _FENCE.finditer(text):
        indent, (language, *marks) = found[1], shlex.split(found[2]) or [""]
        yield Block(
            line=text.count("\n", 0, found.start()) + 1,
            language=language,
            marks=dict(mark.partition("=")[::2] for mark in marks),
            text=re.sub(f"(?m)^{indent}", "", found[3]),
        )


def prose(text):
    return _FENCE.sub("", text)


def links(text):
    return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(text)))


def anchors(text):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(text), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}
