"""The blocks of a report, and their rendering as terminal text and as HTML.

Blocks hold plain text, which may come from a user's file. The renderers do all the escaping.
"""

import base64
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from html import escape

from cantortrie._draw.style import printable

WIDTH = 100  # The letters in a line of the terminal. It is fixed, so that output is reproducible.
_LABEL_WIDTH = 12  # The longest label, and a space.

# The page runs no script and makes no request, and its policy tells the browser to allow neither.
# On a narrow screen, tables become lists in which each cell shows its column's title.
_HEAD = """<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<link rel="icon" href="data:,"><style>
body { font: 16px/1.45 system-ui, sans-serif; color: #222; background: #fff; max-width: 64rem;
 margin: 0 auto; padding: 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem } h2 { font-size: 1.15rem; margin: 2rem 0 .5rem }
table { border-collapse: collapse; width: 100%; margin-bottom: .8rem }
th, td { padding: .35rem .8rem .35rem 0; vertical-align: top; border-top: 1px solid #ddd }
th { min-width: 6.5rem } td { min-width: 4.5rem } thead th { color: #666; font-weight: normal }
figure { margin: 1rem 0; overflow-x: auto } summary { cursor: pointer; margin: .5rem 0 }
img { display: block; max-width: 100% } input:checked ~ img { max-width: none }
tbody:first-child th { width: 6.5rem }
@media (max-width: 40rem) {
 thead { display: none } tr { display: block; border-top: 1px solid #ddd; padding: .3rem 0 }
 th, td { display: block; border: 0; padding: 0 }
 td[title]:not(:empty)::before { content: attr(title) ": "; color: #666 } }
</style>"""


@dataclass(frozen=True)
class Heading:
    """The start of a section. A section with nothing to show is left out.

    A report begins with a heading, which is its headline. Only a page shows the later titles; a
    terminal shows a blank line.
    """

    title: str


@dataclass(frozen=True)
class Line:
    """Text beside a label. With an empty label it continues the line before; with no text, it goes.

    A terminal wraps it only where ``break_after`` ends or, if it is a list, between its pieces.
    """

    label: str
    text: str | list[str]
    break_after: str = " "


@dataclass(frozen=True)
class Note:
    """A paragraph. A terminal prints it as it is, or ``indented`` and wrapped like a `Line`."""

    text: str
    indented: bool = False


@dataclass(frozen=True)
class ReportTable:
    """Rows under a header. Cells beyond the header's length are further lines of their row.

    The other fields affect only a terminal. With ``break_after``, rows are indented and wrapped
    like a `Line`. A ``template`` formats each row, in place of aligned columns under the header.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    break_after: str = ""
    template: str = ""
    max_rows: int | None = None


@dataclass(frozen=True)
class Picture:
    """An SVG image, or the reason why there is none. A terminal leaves it out."""

    image: bytes | str
    description: str


@dataclass(frozen=True)
class Details:
    """Blocks that HTML shows after a click on the ``summary``. A terminal leaves them out."""

    summary: str
    blocks: Sequence["Block"]


Block = Heading | Line | Note | ReportTable | Picture | Details


def render_text(blocks: Iterable[Block]) -> str:
    """Write a report for a terminal, with nothing in it that the terminal would obey."""
    sections = _sections(blocks)
    paragraphs = [[line for block in body for line in _text_lines(block)] for _, body in sections]
    paragraphs[0].insert(0, sections[0][0])
    return "\n\n".join("\n".join(map(printable, lines)) for lines in paragraphs if lines)


def render_html(blocks: Iterable[Block], *, is_page: bool) -> str:
    """Write a report as a page that needs no other file, or as a fragment for a notebook."""
    (headline, lead), *sections = ((title, _html(body)) for title, body in _sections(blocks))
    if not is_page:
        body = lead + "".join(content for _, content in sections)
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p><strong>{_escape(headline)}</strong></p>{body}</div>"
        )
    body = "".join(
        f"<h2>{_escape(title)}</h2>{content}\n" for title, content in sections if content
    )
    return (
        f"{_HEAD}<title>{escape(headline)}</title></head>\n<body><h1>{_escape(headline)}</h1>"
        f"{lead}\n{body}</body></html>\n"
    )


def wrap_labelled(label: str, text: str | list[str], break_after: str = " ") -> list[str]:
    """Write a `Line` for a terminal. The lines after the first are indented a little more."""
    pieces = re.split(f"(?<={re.escape(break_after)})", text) if isinstance(text, str) else text
    lines = [f"{label:<{_LABEL_WIDTH - 1}} {pieces[0]}"]
    for piece in pieces[1:]:
        if len(lines[-1]) + len(piece.rstrip()) > WIDTH:
            lines.append(" " * (_LABEL_WIDTH + 2))
        lines[-1] += piece
    return [line.rstrip() for line in lines]


def _sections(blocks: Iterable[Block]) -> list[tuple[str, list[Block]]]:
    """Group the blocks under the titles of their headings, and drop those with no text."""
    sections: list[tuple[str, list[Block]]] = []
    for block in blocks:
        if isinstance(block, Heading):
            sections.append((block.title, []))
        elif not isinstance(block, Line | Note) or block.text:
            sections[-1][1].append(block)
    return sections


def _text_lines(block: Block) -> Iterator[str]:
    match block:
        case Line(label, text, break_after):
            yield from wrap_labelled(label, text, break_after)
        case Note(text, indented):
            yield from wrap_labelled("", text) if indented else [text]
        case ReportTable(rows=rows, break_after=break_after) if rows:
            for line in _text_table(block):
                yield from wrap_labelled("", line, break_after) if break_after else [line]


def _text_table(table: ReportTable) -> Iterator[str]:
    if table.template:
        yield from (table.template.format(*row) for row in table.rows)
        return
    header, *rows = (list(map(printable, row)) for row in (table.header, *table.rows))
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=False)]
    for row in (header, *rows[: table.max_rows]):
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
        yield from (f"  {line}" for line in row[len(header) :])


def _html(blocks: Iterable[Block]) -> str:
    """Write blocks as HTML. Each run of labelled lines becomes one table of two columns."""
    merged: list[Block] = []
    rows: list[list[str]] = []  # Those of the table that the current run fills.
    for block in blocks:
        if not isinstance(block, Line):
            merged.append(block)
            rows = []
        elif block.text:
            if not rows:
                merged.append(ReportTable((), rows))
            if block.label or not rows:
                rows.append([block.label])
            rows[-1].append("".join(block.text))
    return "".join(map(_html_block, merged))


def _html_block(block: Block) -> str:
    match block:
        case Note(text) | Picture(str(text)):
            return f"<p>{_escape(text)}</p>"
        case ReportTable(header, rows):
            return _html_table(header, rows)
        case Picture(bytes(image), description):
            source = f"data:image/svg+xml;base64,{base64.b64encode(image).decode()}"
            return (
                '<figure><label><input type="checkbox"> Full size'
                f'<img alt="{escape(description)}" src="{source}"></label></figure>'
            )
        case Details(summary, blocks):
            return f"<details><summary>{_escape(summary)}</summary>{_html(blocks)}</details>"
    return ""


def _html_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Write rows, each headed by its first cell. The last column takes all the remaining cells."""

    def cell(tag: str, lines: Sequence[str], title: str = "") -> str:
        named = f' title="{escape(title)}"' if title else ""
        return f'<{tag} style="text-align: left"{named}>{"<br/>".join(map(_escape, lines))}</{tag}>'

    *titles, last = header[1:] or [""]
    parts = (
        [f"<thead><tr>{''.join(cell('th', [h]) for h in header)}</tr></thead>"] if header else []
    )
    for first, *rest in rows:
        middle = "".join(
            cell("td", [text], title) for text, title in zip(rest, titles, strict=False)
        )
        parts.append(
            f"<tr>{cell('th', [first])}{middle}{cell('td', rest[len(titles) :], last)}</tr>"
        )
    return f"<table>{''.join(parts)}</table>" if rows else ""


def _escape(text: str) -> str:
    # Notebooks would set text between dollar signs as maths, unless the signs stand apart.
    return escape(printable(text)).replace("$", "<span>$</span>")
