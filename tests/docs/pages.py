"""The README and the manual, as a Markdown reader sees them."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
DEFAULT_URL = "http://127.0.0.1:8765"

_MARK = re.compile(r"<!-- ([a-z ]+): (\S+) -->")
_LANGUAGES = {"py": "python", "bash": "sh", "shell": "sh"}


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    language: str
    code: str
    mark: str | None
    """From a comment above it, such as `<!-- needs: gpu -->`.

    `file: NAME` is saved, `needs: gpu` cannot run on a CPU, and `tested by: PATH` is left to it.
    """
    value: str | None

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def _inline(page):
    return [child for token in _tokens(page) for child in token.children or ()]


def blocks_of(page):
    found, mark = [], None
    for token in _tokens(page):
        if token.type in ("fence", "code_block"):
            language = token.info.strip().lower()
            if not language:
                is_shell = re.search(r"^(kettle|python3?|make|pip) ", token.content, re.MULTILINE)
                language = "sh" if is_shell else "text"
            language = _LANGUAGES.get(language, language)
            marked = mark.groups() if mark else (None, None)
            found.append(Block(page, token.map[0] + 2, language, token.content, *marked))
        mark = _MARK.match(token.content.strip()) if token.type == "html_block" else None
    return found


def blocks_in(*languages):
    every = (block for page in PAGES for block in blocks_of(page))
    return [each for each in every if each.language in languages and each.mark != "tested by"]


def code_spans(page):
    return [token.content for token in _inline(page) if token.type == "code_inline"]


def links(page):
    targets = (token.attrs.get("href") or token.attrs.get("src") for token in _inline(page))
    return [target for target in targets if target]


def anchors(page):
    """As GitHub makes them from the headings."""
    tokens, seen, found = _tokens(page), Counter(), set()
    for opening, heading in pairwise(tokens):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children).lower()
            slug = re.sub(r"[^\w -]", "", text).replace(" ", "-")
            found.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
            seen[slug] += 1
    return found
