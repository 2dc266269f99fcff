"""The sentences on pairs of groups: their tests, coding divergences and open sets."""

from collections.abc import Iterator

from cantortrie._core.checks import counted, listed
from cantortrie._report import wording
from cantortrie._report.summary import DivergenceSummary, OpenSetSummary, PairSummary, Summary
from cantortrie._report.wording import Fact

MEANING = "higher means more alike; not a test"
_LONGEST_WORD = 60
_MOST_LISTED = 12


def title(pair: PairSummary) -> str:
    """Name a pair."""
    return " against ".join(map(str, pair.groups))


def table(summary: Summary) -> list[tuple[str, ...]]:
    """Give a heading, and a row for each pair."""
    is_tested = summary.pairs[0].answer is not None
    heading = ("Pair", *["Distance", "p (Holm)"] * is_tested, f"Coding divergence ({MEANING})")
    return [heading, *((title(pair), *_test(pair), divergence(pair)) for pair in summary.pairs)]


def divergence(pair: PairSummary) -> str:
    """Give the coding divergence as the sum of its two sides, or say why there is none."""
    own = pair.divergence
    if isinstance(own, str):
        return f"none, since {own}"
    if own.capped:
        return f"infinite; {own.capped[1]:.6g} capped at level {own.capped[0]}"
    parts = " + ".join(f"{side.directed_divergence:.6g}" for side in own.open_sets)
    cap = "" if own.max_level is None else f", capped at level {own.max_level}"
    return f"{own.value:.6g} = {parts}{cap}"


def caveats(summary: Summary, pair: PairSummary) -> Iterator[Fact]:
    """Say what a divergence rests on, if that is less than the test does, and what limits it."""
    own = pair.divergence
    if isinstance(own, str):
        return
    used = len(own.bounds), sum(side.rows for side in own.open_sets)
    whole = (
        len(summary.design.outcomes or summary.design.columns),
        sum(summary.groups[group] for group in pair.groups),
    )
    if used != whole:
        columns, rows = (f"{part:,} of {total:,}" for part, total in zip(used, whole, strict=True))
        yield "Taken on", f"the numeric columns ({columns}) and the complete rows ({rows})"
    if own.shared_points:
        points = counted(own.shared_points, "point")
        yield "Note", f"The groups share {points}, which no cell can separate."
    if own.max_level is not None and own.mixed_cells:
        cells = counted(own.mixed_cells, "cell")
        yield "Note", (
            f"Level {own.max_level} leaves {cells} with both groups. The divergence charges such "
            "cells to both sides; the open sets omit them."
        )  # fmt: skip
    if own.is_saturated:
        yield "Note", (
            f"Saturated: with {used[0]} columns, most points are alone in their cell at the first "
            f"level, so the divergence stays near {2 * used[0]} and says little. Choose fewer."
        )  # fmt: skip


def open_sets(pair: PairSummary) -> tuple[OpenSetSummary, ...]:
    """Return a pair's two open sets, if it has a trie."""
    return () if isinstance(pair.divergence, str) else pair.divergence.open_sets


def size(side: OpenSetSummary) -> str:
    """Give an open set in one line."""
    words = counted(side.n_words, "word")
    return f"Minimal open set of {side.group}: {words}, code length {side.code_length:,}"


def bounds(own: DivergenceSummary) -> str:
    """List the box that the words divide."""
    ranges = [f"{name} [{low}, {high}]" for name, (low, high) in own.bounds.items()]
    return listed(ranges, _MOST_LISTED, spell=str)


def cells(side: OpenSetSummary) -> Iterator[Fact]:
    """Say what an open set covers, and give its words and its heaviest cells."""
    points = counted(side.distinct_points, "distinct point")
    yield "Covers", f"{side.rows_covered:,} of {counted(side.rows, 'row')} (the group has {points})"
    if side.words:
        yield "Words", " ".join(side.words)
    for rank, cell in enumerate(side.heaviest):
        word = cell.word
        if len(word) > _LONGEST_WORD:
            word = f"{word[:_LONGEST_WORD]}... ({len(word):,} symbols)"
        rule = listed(cell.clauses, _MOST_LISTED, spell=str, joint=" and ") or "everywhere"
        yield "" if rank else "Heaviest", f"{word}, {counted(cell.rows, 'row')}: {rule}"


def _test(pair: PairSummary) -> tuple[str, ...]:
    if pair.answer is None:
        return ()
    if pair.answer.verdict.n_labellings == 1:
        return "", "no shared block"
    return f"{pair.answer.distance:.2f}", wording.bare_pvalue(pair.adjusted_pvalue)
