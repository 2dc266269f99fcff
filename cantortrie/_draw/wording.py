"""The phrases that all pictures share."""

import re
import textwrap

from cantortrie._core.checks import counted
from cantortrie._draw.records import Diagram, DrawnNode, DrawnRegion, Highlight, Legend

_LONGEST_WORD = 20
_MOST_CONDITIONS = 12
_MOST_CLAUSE_LINES = 2
# Control codes, line separators, overrides of the writing direction, and non-characters.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str, *, keep: str = "\n") -> str:
    """Spell out the characters that XML forbids or that a terminal would obey."""
    return _CONTROL.sub(lambda m: m[0] if m[0] in keep else repr(m[0])[1:-1], text)


def shortened(name: str, most: int, *, keep: str = "") -> str:
    """Make a name printable. A long one keeps both ends, since names often differ only in one."""
    name, tail = printable(name, keep=keep), most // 3
    return name if len(name) <= most else f"{name[: most - tail - 1]}…{name[-tail:]}"


def wrapped(text: str, width: int, most_lines: int) -> list[str]:
    """Break text into a few lines. If it is too long for them, its middle goes."""
    lines = textwrap.wrap(printable(text, keep=""), width, break_on_hyphens=False)
    if len(lines) > most_lines:
        lines[most_lines - 1 :] = ["…" + " ".join(lines[most_lines - 1 :])[1 - width :]]
    return lines


def rule_lines(region: DrawnRegion, width: int) -> list[str]:
    """Give each clause its own line, so that none is parted from its number without need."""
    first, *others = region.clauses or ("everywhere",)
    clauses = [f"{region.number}. {first}", *(f"and {clause}" for clause in others)]
    lines = [line for clause in clauses for line in wrapped(clause, width, _MOST_CLAUSE_LINES)]
    return lines if region.is_significant else [*lines, "(not significant)"]


def short_word(word: str) -> str:
    """Keep the two ends of a long word, and say how long it is."""
    if len(word) <= _LONGEST_WORD:
        return word
    return f"{word[:4]}…{word[-4:]} ({len(word):,} symbols)"


def condition_lines(node: DrawnNode) -> list[str]:
    """List the node's conditions, up to a number that a reader will take in."""
    if len(node.conditions) <= _MOST_CONDITIONS:
        return list(node.conditions)
    shown = node.conditions[: _MOST_CONDITIONS - 1]
    return [*shown, f"and {len(node.conditions) - len(shown):,} more columns"]


def named_counts(node: DrawnNode, legend: Legend, *, most: int) -> list[str]:
    """List the counts of the node's largest classes, in class order, and sum up the rest."""
    if not node.counts:
        return [counted(node.mass, "row")]
    by_size = sorted(node.counts, key=lambda code: -node.counts[code])
    largest = by_size if len(by_size) <= most else by_size[: most - 1]
    parts = [f"{legend.classes[code]}: {node.counts[code]:,}" for code in sorted(largest)]
    if others := by_size[len(largest) :]:
        parts.append(f"{len(others):,} others: {sum(node.counts[code] for code in others):,}")
    return parts


def set_summary(highlight: Highlight) -> str:
    """Describe an open set for a legend."""
    cells = counted(highlight.n_cells, "cell")
    return f"{highlight.name} ({cells}, code length {highlight.code_length:,})"


def folded_here(node: DrawnNode) -> str:
    """Say what is folded into a node; empty if nothing is."""
    hidden = _hidden(node.hidden_nodes, node.hidden_cells)
    return hidden and f"+ {hidden}"


def folded_in_all(diagram: Diagram) -> str:
    """Say what the whole diagram leaves out; empty if it is complete."""
    hidden = _hidden(
        sum(node.hidden_nodes for node in diagram.nodes),
        sum(node.hidden_cells for node in diagram.nodes),
    )
    return hidden and f"{counted(len(diagram.nodes), 'node')} shown; hidden: {hidden}"


def _hidden(n_nodes: int, n_cells: int) -> str:
    amounts = ((n_nodes, "node"), (n_cells, "marked cell"))
    return ", ".join(counted(number, noun) for number, noun in amounts if number)
