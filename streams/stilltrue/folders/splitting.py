"""Splits a document at its headings and paragraphs, so that an edit changes few chunks."""

import re
from collections.abc import Iterator

from semantic_text_splitter import MarkdownSplitter

# A chunk ends at the first paragraph past the lower size. If chunks were filled to the upper one
# instead, a new paragraph would move the end of every chunk after it.
_split = MarkdownSplitter((300, 1_500)).chunks
_FENCE_OR_HEADING = re.compile(r"^(```|~~~)(?s:.*?)(?:^\1|\Z)|^(#{1,6}) .{1,200}$", re.MULTILINE)


def split_markdown(text: str) -> list[str]:
    """Split Markdown or plain text. Each chunk starts with the headings that it stands under."""
    chunks: list[str] = []
    headings: dict[int, str] = {}  # by level
    for level, body, next_level, next_heading in _sections(text):
        pieces = [[piece] for piece in _split(body)]
        if not pieces and next_level <= level and headings:
            pieces = [[]]  # a heading with nothing under it would be in no chunk
        chunks += ["\n\n".join([*headings.values(), *piece]) for piece in pieces]
        headings = {outer: line for outer, line in headings.items() if outer < next_level}
        headings[next_level] = next_heading
    return chunks


def _sections(text: str) -> Iterator[tuple[int, str, int, str]]:
    """Yield each section's level and text, and the level and heading of the one after it."""
    start = level = 0
    for match in _FENCE_OR_HEADING.finditer(text):
        if match[2]:
            yield level, text[start : match.start()], len(match[2]), match[0].strip()
            start, level = match.end(), len(match[2])
    yield level, text[start:], 0, ""
