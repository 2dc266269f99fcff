"""The report of a comparison: the answer first, and then what it rests on."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from cantortrie._core.checks import counted, listed
from cantortrie._draw.style import printable
from cantortrie._report import wording
from cantortrie._report.blocks import (
    WIDTH,
    Block,
    Details,
    Heading,
    Line,
    Note,
    Picture,
    ReportTable,
    render_html,
    render_text,
)
from cantortrie._report.wording import MAX_COLUMNS, MAX_GROUPS, Origin, group_names, percent, pvalue

if TYPE_CHECKING:
    from cantortrie._compare.result import Effect, OpenSetSummary, Pair, Region
    from cantortrie._compare.study import Study

# These limits keep the text on about one screen. HTML has all the effects and pairs.
_MAX_EFFECTS = 6
_MAX_PAIRS = 15
# These keep single lines short.
_MAX_COVARIATES = 3
_MAX_GROUPS_OF_MANY = 3
_MAX_LISTED = 12
_MAX_NAME_WIDTH = 36
_MAX_WORD_LENGTH = 60

_DIVERGENCE_MEANING = "higher means more alike; not a test"


def to_text(study: Study, origin: Origin | None = None, *, open_sets: bool = False) -> str:
    """Write the report for a terminal. ``open_sets`` gives every pair of groups in full."""
    return render_text(_blocks(study, origin, open_sets=open_sets))


def to_fragment(study: Study) -> str:
    """Write the report for a notebook."""
    return render_html(_blocks(study, None, is_html=True), is_page=False)


def to_page(
    study: Study, origin: Origin | None, images: Sequence[bytes | str], *, open_sets: bool = False
) -> str:
    """Write the report as a page.

    The images are the plot, the shortest tree and, with ``open_sets``, the trie. Each is SVG, or
    the reason why there is none.
    """
    blocks = _blocks(study, origin, is_html=True, open_sets=open_sets, images=images)
    return render_html(blocks, is_page=True)


def _blocks(
    study: Study,
    origin: Origin | None,
    *,
    is_html: bool = False,
    open_sets: bool = False,
    images: Sequence[bytes | str] = (),
) -> Iterator[Block]:
    """List the whole report. Only text cuts long lists short, and says where the rest is."""
    yield Heading(_headline(study, origin))
    yield from (Line("Warning", text) for text in wording.warnings(study, origin))
    yield from _effects(study, is_html, "--json" if origin else ".effects")
    yield from _distance(study)
    if study.is_by_reference:
        yield from _against_reference(study, is_html, "--json" if origin else ".pairs")
    else:
        yield from _regions(study, is_html, "--json" if origin else ".regions")
    yield from _changed_columns(study)
    if images:
        yield from (Heading("Plot"), Picture(images[0], "The regions and the changed columns"))
    yield from _imbalance(study)
    yield Heading("Separating the groups")
    yield _shortest_tree(study)
    if images:
        yield Picture(images[1], "The shortest tree of the groups")
    if len(study.groups) == 2 and not open_sets:
        yield from _divergence_in_brief(study, study.pairs[0])
    # Testing every pair of many groups is costly, so only the command and the page do it.
    if len(study.groups) > 2 and (open_sets or ((origin or images) and not study.is_by_reference)):
        yield Heading("Pairs")
        yield from _table_of_pairs(study.pairs, is_html, open_sets)
    yield Heading("What was compared")
    yield from _test(study, in_full=open_sets)
    yield from _data(study, origin)
    for pair in study.pairs if open_sets else ():
        yield from _pair_in_full(study, pair)
    for image in images[2:]:
        yield from (Heading("The trie"), Picture(image, "The cells that hold only one group"))


# The answer.


def _headline(study: Study, origin: Origin | None) -> str:
    """Give the verdict, and say if it leaves out any column, or over a tenth of the rows."""
    n_used, n_rows = _count_rows(study, origin)
    parts = []
    if origin and origin.columns_left_out:
        parts.append(counted(len(origin.columns_left_out), "column"))
    if 10 * (n_rows - n_used) > n_rows:
        parts.append(f"{n_rows - n_used:,} of {n_rows:,} rows")
    return wording.verdict(study) + (f" ({' and '.join(parts)} left out)" if parts else "")


def _distance(study: Study) -> Iterator[Line]:
    if study.distance:
        pair = "" if len(study.groups) == 2 else ", between the farthest two"
        pair = ", for the farthest group" if study.is_by_reference else pair
        doubt = "; a rough figure, from one region" if study.is_rough else ""
        yield Line("Distance", f"{study.distance:.2f} (0 is alike, 1 is wholly apart){pair}{doubt}")


def _effects(study: Study, is_html: bool, rest: str) -> Iterator[Line]:
    """List the effects in their order. Of many, text keeps those with the lowest p-values."""
    effects = study.effects
    order = sorted(range(len(effects)), key=lambda at: min(1.0, effects[at].pvalue))  # NaN is 1.
    shown = [effects[at] for at in sorted(order if is_html else order[:_MAX_EFFECTS])]
    for at, effect in enumerate(shown):
        text = f"{_effect_name(effect)}: {_estimate(effect, wording.interval_name(study))}"
        if not math.isnan(effect.pvalue):
            text += f", {'unadjusted ' if is_html else ''}{pvalue(effect.pvalue)}"
        # With blocks, the difference is not that of the two means, which would only confuse.
        means = effect.mean, effect.reference_mean
        if math.isclose(means[0] - means[1], effect.difference, rel_tol=1e-6, abs_tol=1e-300):
            first, second = (percent(m) if effect.is_rate else _number(effect, m) for m in means)
            text += f"; {first} against {second}"
        yield Line("" if at else "Effect", text)
    if len(shown) < len(effects):
        yield Line("", f"These are the surest of {len(effects):,} effects: see {rest}")


def _effect_name(effect: Effect) -> str:
    group, reference = group_names([effect.group, effect.reference])
    return f"{wording.effect_subject(effect)}, {group} minus {reference}"


def _estimate(effect: Effect, interval_name: str = "") -> str:
    """Write a difference with its interval."""
    if math.isnan(effect.difference):
        return "unknown, since no values can be compared"
    difference = _number(effect, effect.difference, "+") + (" points" if effect.is_rate else "")
    if math.isnan(effect.low):
        return f"{difference} (no interval: too few values vary)"
    low, high = _number(effect, effect.low, "+"), _number(effect, effect.high, "+")
    return f"{difference} ({f'{interval_name} {low}'.strip()} to {high})"


def _number(effect: Effect, value: float, sign: str = "") -> str:
    """Write a value with the decimals that give the interval's width three digits."""
    factor = 100 if effect.is_rate else 1
    size = factor * (abs(effect.difference) if math.isnan(effect.low) else effect.high - effect.low)
    if not 1e-6 < size < 1e15:  # Without an exponent, such numbers would be too long.
        return f"{factor * value:{sign}.3g}"
    return f"{factor * value:{sign},.{max(0, 2 - math.floor(math.log10(size)))}f}"


def _against_reference(study: Study, is_html: bool, rest: str) -> Iterator[Block]:
    """List the groups in their order. Of many, text keeps those that differ most."""
    pairs = shown = list(study.pairs)
    differing = [pair for pair in pairs if pair.adjusted_pvalue <= study.verdict.alpha]
    if len(pairs) > _MAX_PAIRS and not is_html:
        farthest = sorted(
            differing, key=lambda pair: -pair.analysis.distance if pair.analysis else 0
        )
        shown = [pair for pair in differing if pair in farthest[:_MAX_PAIRS]]
    (name,) = group_names([study.design.reference])
    count = f"{len(differing):,} of {len(pairs):,}"
    yield Heading("Reference")
    yield Line("Reference", f"{name}; groups that differ from it: {count}")
    rows = [_reference_row(pair, study.verdict.alpha) for pair in shown]
    yield ReportTable(("Group", "Distance", "p (Holm)", "Top rule"), rows, break_after=" ")
    if len(shown) < len(pairs):
        yield Line("", f"For every group, see {rest}")


def _reference_row(pair: Pair, alpha: float) -> tuple[str, ...]:
    assert pair.analysis is not None
    distance, rule = "-", "too few data to show a difference" if pair.least_pvalue > alpha else ""
    if pair.adjusted_pvalue <= alpha:
        distance, rule = f"{pair.analysis.distance:.2f}", ""
        for top in pair.analysis.regions[:1]:
            before, after = (
                percent(n / size) for n, size in zip(top.counts, top.sizes, strict=True)
            )
            doubt = "" if top.is_significant else " (a rough guide)"
            rule = f"{top.rule}: {before} to {after}{doubt}"
    return str(pair.groups[1]), distance, _adjusted_pvalue(pair), rule


def _adjusted_pvalue(pair: Pair) -> str:
    return pvalue(pair.adjusted_pvalue).removeprefix("p ").removeprefix("= ")


def _regions(study: Study, is_html: bool, rest: str) -> Iterator[Block]:
    yield Heading("Regions")
    others = list(study.regions)
    for shown, n_similar in wording.findings(study.regions):
        for region in shown:
            others.remove(region)
            yield from _region(study, region)
        if n_similar:
            yield Line("", f"and {counted(n_similar, 'more region')} on much the same columns")
    if study.verdict.differ and not any(region.is_significant for region in study.regions):
        sought = study.design.excess
        own = "" if sought is None else f" with {group_names([sought])[0]} in excess"
        best = "; this is the best" if len(others) < len(study.regions) else ""
        yield Note(f"No single region{own} is significant{best}.", indented=True)
    elif others and not is_html:
        yield Line("", f"{counted(len(study.regions), 'region')} in all: see {rest}")
    if others and is_html:
        lines = [line for region in others for line in _region(study, region)]
        yield Details(counted(len(others), "more region"), lines)


def _region(study: Study, region: Region) -> Iterator[Line]:
    """Give a region's rule, each group's share of it, and what its p-value rests on."""
    *clauses, last = region.clauses
    yield Line(f"Region {region.number}", [*(f"{clause} and " for clause in clauses), last])
    shares, new_counts = [f"among those with {region.among}"] if region.among else [], []
    counts = np.array([region.counts, region.sizes, region.new_counts])
    for name, groups in _listed_groups(study, region):
        inside, size, new = counts[:, groups].sum(axis=1)
        new_counts.append(f"{name}: {new:,}")
        if size:
            shares.append(f"{name}: {percent(inside / size)} ({inside:,} of {size:,})")
    yield Line("", ", ".join(shares), break_after="), ")
    yield Line("", wording.excess(study, region))

    rests = "p rests on the rows outside earlier regions"
    if region.new_counts != region.counts:
        yield Line("", f"{rests} ({', '.join(new_counts)})")
    elif not region.among:
        # There is no overlap, but earlier regions may have taken most of the group's other rows.
        group, earlier = region.group, study.regions[: region.number - 1]
        left = region.sizes[group] - sum(each.new_counts[group] for each in earlier)
        if 2 * left < region.sizes[group]:
            yield Line("", f"{rests}, which leave {left:,} of {group_names(study.groups)[group]}")
    if region.effects and not math.isnan(region.effects[0].difference):
        there, elsewhere = map(_estimate, region.effects)
        text = f"{_effect_name(region.effects[0])}: {there} where {region.among}, and {elsewhere}"
        yield Line(
            "", f"{text} elsewhere. The first is overstated, since the rule was searched for."
        )


def _listed_groups(study: Study, region: Region) -> list[tuple[str, list[int]]]:
    """Name the groups. Of many, name the one in excess and the next largest, and pool the rest."""
    names = group_names(study.groups)
    shown = ranked = sorted(range(len(names)), key=lambda g: (g != region.group, -region.counts[g]))
    if len(names) > MAX_GROUPS:
        shown = [group for group in ranked[:_MAX_GROUPS_OF_MANY] if region.counts[group]]
    named, others = [(names[group], [group]) for group in sorted(shown)], ranked[len(shown) :]
    return [*named, (f"{len(others):,} others", others)] if others else named


def _changed_columns(study: Study) -> Iterator[Block]:
    yield Heading("Changed columns")
    changed, groups = study.changed_columns, group_names(study.groups)
    if not changed:
        if study.verdict.differ and len(study.columns) > 1:
            yield Line("Changed", "none by itself")
        return
    total = counted(len(study.columns), "outcome" if study.design.outcomes else "column")
    direction = f", from {groups[0]} to {groups[1]}" if len(groups) == 2 else ""
    top = f"; the {MAX_COLUMNS} most changed" if len(changed) > MAX_COLUMNS else ""
    yield Line("Changed", f"{len(changed):,} of {total}{direction}{top}")
    rows = [
        (printable(str(each.name)), f"{each.distance:.2f}", pvalue(each.pvalue), each.change)
        for each in changed[:MAX_COLUMNS]
    ]
    width = min(max(len(row[0]) for row in rows), _MAX_NAME_WIDTH)
    template = "{:<" + str(width) + "}  {}  {:<12}  {}"  # The longest p-value has 12 characters.
    yield ReportTable(("Column", "Distance", "Adjusted", "Change"), rows, "; ", template)


# What the answer rests on.


def _imbalance(study: Study) -> Iterator[Block]:
    """Say whether the groups differ in their covariates."""
    if (own := study.imbalance) is None:
        return
    yield Heading("Covariates")
    p = pvalue(own.verdict.pvalue)
    if not own.verdict.differ:
        yield Line("Imbalance", f"none was found in {counted(len(own.columns), 'covariate')} ({p})")
        return
    yield Line("Imbalance", f"the covariates differ ({p}), and the effects are not adjusted for it")
    changes = [f"{each.name}: {each.change}" for each in own.changed_columns]
    text = listed(changes, _MAX_COVARIATES, spell=str, joint="; ")
    yield Line("", text or "no covariate differs by itself")


def _test(study: Study, *, in_full: bool) -> Iterator[Line]:
    """Say if the test had no power. In full, give its permutations and its code gain too."""
    own = study.verdict
    count, least = own.n_permutations, own.least_pvalue
    taken = f"{count:,} permutations, {'all that there are' if own.is_exhaustive else 'sampled'}"
    if count == 1:
        taken = "no block holds two groups"
    elif own.is_powerless:
        is_short = own.is_exhaustive or own.stopped_early or count * own.alpha < 2
        cause = "too few" if is_short else "too many tie"
        taken += f"; {cause} to reach alpha, since p is at least {least:.3g}"
    elif study.is_by_reference:
        taken += ", for the surest group; p allows for the number of groups"
    elif own.stopped_early and not own.differ:
        taken += "; enough to settle the verdict"
    elif math.isclose(own.pvalue, least):
        taken += "; they can give no lower p"
    elif own.pvalue < least:
        taken += "; the best rule gives a lower p than they can"
    if in_full or count == 1 or own.is_powerless:
        yield Line("Test", f"alpha = {own.alpha:g}; {taken}")
    pooled = ", with the blocks pooled" if study.design.n_blocks > 1 else ""
    n_sampled = study.design.n_sampled
    if in_full:
        sample = ", in the sample" if n_sampled else ""
        yield Line("Code gain", f"{own.gain:,.2f} bits{pooled}{sample}")
    if n_sampled:
        sampled = f"the permutations, which also test the columns, are of {n_sampled:,} rows"
        counts = f"regions and distances are counted on all {sum(study.groups.values()):,}"
        yield Line("Sample", f"{sampled}; {counts}")


def _data(study: Study, origin: Origin | None) -> Iterator[Line]:
    """Say which groups, rows and columns were compared."""
    design = study.design
    by, within, unit = (
        "" if c is None else f"by {c}: " for c in (design.by, design.within, design.unit)
    )
    names = map(str, study.groups) if design.by else group_names(study.groups)
    sizes = [f"{name} ({n:,})" for name, n in zip(names, study.groups.values(), strict=True)]
    if origin:
        yield Line("Sheet", origin.sheet or "")
    yield Line("Groups", by + listed(sizes, MAX_GROUPS + 1, spell=str), break_after=", ")
    if design.n_blocks > 1 or within:
        yield Line(
            "Blocks", f"{within}groups are compared within {counted(design.n_blocks, 'block')}"
        )
    if design.n_units:
        units = counted(design.n_units, "unit")
        yield Line("Units", f"{unit}groups are assigned to {units}, each of which counts once")
    if design.n_omitted:
        yield Line("Omitted", f"{counted(design.n_omitted, 'row')} with missing values")
    if origin:
        yield from origin.describe_rows(*_count_rows(study, origin), design.n_incomplete_rows)
        yield from origin.describe_columns(design.columns, design.categorical_columns)


def _count_rows(study: Study, origin: Origin | None) -> tuple[int, int]:
    """Count the rows that were used, and all that were given."""
    n_used = sum(study.groups.values())
    n_left_out = sum(len(each.lines) for each in origin.rows_left_out) if origin else 0
    return n_used, n_used + n_left_out + study.design.n_omitted


# The shortest tree, and pairs of groups with their coding divergences and open sets.


def _shortest_tree(study: Study) -> Line:
    """Give the tree's leaves and savings, and a caveat where they seem to oppose the verdict."""
    tree, design = study.tree, study.design
    gain, total = tree.code_gain, tree.code_gain + tree.code_length
    saves_bits = tree.n_leaves > 1 and gain >= 1
    text = "the shortest tree"
    text += " of the sample" if design.n_sampled else ""
    text += f" on the outcome{'s' * (len(design.outcomes) > 1)}" if design.outcomes else ""
    text += f" has {counted(tree.n_leaves, 'leaf', 'leaves')}, and saves "
    text += f"{gain:,.0f} of the {total:,.0f} bits in the labels" if saves_bits else "no bits"
    # The tree takes each row by itself, so it can save bits that a design's test rightly discounts.
    ignored = ["blocks"] * (design.n_blocks > 1) + ["units"] * bool(design.n_units)
    if ignored:
        text += f"; it ignores the {' and the '.join(ignored)}"
    if study.verdict.differ and not saves_bits:
        text += "; the test is more sensitive"
    elif saves_bits and not study.verdict.differ:
        text += "; the verdict does not rest on it"
    return Line("Tree", text)


def _why_uninformative(pair: Pair) -> str:
    """Say in a word why a pair's coding divergence tells nothing, or return "" if it does tell."""
    own = pair.divergence
    if isinstance(own, str):
        return "none"
    if math.isinf(own.value):
        return "infinite"
    return "saturated" if own.is_saturated else ""


def _divergence_in_brief(study: Study, pair: Pair) -> Iterator[Note]:
    if not _why_uninformative(pair):
        counts = zip(_counts_taken(study, pair), ("columns", "rows"), strict=True)
        part = " and ".join(
            f"{n:,} of {total:,} {noun}" for (n, total), noun in counts if n < total
        )
        text = f"Coding divergence: {_divergence(pair)} ({_DIVERGENCE_MEANING})"
        yield Note(text + (part and f", on {part}"))


def _table_of_pairs(pairs: Sequence[Pair], is_html: bool, open_sets: bool) -> Iterator[Block]:
    is_brief, rows = not (is_html or open_sets), []
    is_tested = any(pair.analysis for pair in pairs)
    has_divergence = open_sets or not all(map(_why_uninformative, pairs))
    if not (is_tested or has_divergence):
        return
    for pair in pairs:
        test = (f"{pair.analysis.distance:.2f}", _adjusted_pvalue(pair)) if pair.analysis else ()
        if pair.analysis and pair.analysis.verdict.n_permutations == 1:
            test = "", "no shared block"
        divergence = ("" if open_sets else _why_uninformative(pair)) or _divergence(pair)
        rows.append((_pair_name(pair), *test, *[divergence] * has_divergence))
    tested = ("Distance", "p (Holm)") if is_tested else ()
    header = "Pair", *tested, *[f"Coding divergence ({_DIVERGENCE_MEANING})"] * has_divergence
    yield ReportTable(header, rows, max_rows=_MAX_PAIRS if is_brief else None)
    if is_brief:
        n_more = len(rows) - _MAX_PAIRS
        rest = f"For {counted(n_more, 'more pair')}, use --open-sets. " if n_more > 0 else ""
        yield Note(f"{rest}For one pair's regions, use --groups A B.")


def _pair_in_full(study: Study, pair: Pair) -> Iterator[Block]:
    title = _pair_name(pair)
    yield from (Heading(title), Note(title), Note("-" * min(len(title), WIDTH)))
    yield Note(f"Coding divergence: {_divergence(pair)}")
    yield from _caveats(study, pair)
    if not isinstance(pair.divergence, str):
        bounds = [f"{name} [{low}, {high}]" for name, (low, high) in pair.divergence.bounds.items()]
        yield Line("Bounds", listed(bounds, _MAX_LISTED, spell=str), break_after="], ")
    for side in _open_sets(pair):
        yield from (Heading(str(side.group)), Note(_set_size(side)))
        rows, points = counted(side.rows, "row"), counted(side.distinct_points, "distinct point")
        yield Line("  Covers", f"{side.rows_covered:,} of {rows} (the group has {points})")
        yield Line("  Words", " ".join(side.words or ()))
        for rank, cell in enumerate(side.heaviest):
            word = cell.word
            if len(word) > _MAX_WORD_LENGTH:
                word = f"{word[:_MAX_WORD_LENGTH]}... ({len(word):,} symbols)"
            rule = listed(cell.clauses, _MAX_LISTED, spell=str, joint=" and ") or "everywhere"
            yield Line("" if rank else "  Heaviest", f"{word}, {counted(cell.rows, 'row')}: {rule}")


def _pair_name(pair: Pair) -> str:
    return " against ".join(map(str, pair.groups))


def _open_sets(pair: Pair) -> tuple[OpenSetSummary, ...]:
    return () if isinstance(pair.divergence, str) else pair.divergence.open_sets


def _set_size(side: OpenSetSummary) -> str:
    words = counted(side.n_words, "word")
    return f"Minimal open set of {side.group}: {words}, code length {side.code_length:,}"


def _divergence(pair: Pair) -> str:
    """Give the coding divergence as the sum of its two sides, or say why there is none."""
    own = pair.divergence
    if isinstance(own, str):
        return f"none, since {own}"
    if own.capped:
        return f"infinite; {own.capped[1]:.6g} capped at level {own.capped[0]}"
    parts = " + ".join(f"{side.directed_divergence:.6g}" for side in own.open_sets)
    cap = "" if own.max_level is None else f", capped at level {own.max_level}"
    return f"{own.value:.6g} = {parts}{cap}"


def _counts_taken(study: Study, pair: Pair) -> tuple[tuple[int, int], tuple[int, int]]:
    """Count the columns and the rows of a divergence, each beside those that the test has."""
    own = pair.divergence
    assert not isinstance(own, str)
    all_columns = len(study.design.outcomes or study.design.columns)
    all_rows = sum(study.groups[group] for group in pair.groups)
    return (len(own.bounds), all_columns), (sum(side.rows for side in own.open_sets), all_rows)


def _caveats(study: Study, pair: Pair) -> Iterator[Line]:
    """Say what a divergence rests on, if that is less than the test does, and what limits it."""
    own = pair.divergence
    if isinstance(own, str):
        return
    (n_columns, all_columns), (n_rows, all_rows) = _counts_taken(study, pair)
    if (n_columns, n_rows) != (all_columns, all_rows):
        columns, rows = f"{n_columns:,} of {all_columns:,}", f"{n_rows:,} of {all_rows:,}"
        yield Line("Taken on", f"the numeric columns ({columns}) and the complete rows ({rows})")
    if own.shared_points:
        points = counted(own.shared_points, "point")
        yield Line("Note", f"The groups share {points}, which no cell can separate.")
    if own.max_level is not None and own.mixed_cells:
        cause = f"Level {own.max_level} leaves {counted(own.mixed_cells, 'cell')} with both groups"
        effect = "The divergence charges such cells to both sides; the open sets omit them"
        yield Line("Note", f"{cause}. {effect}.")
    if own.is_saturated:
        cause = f"with {n_columns} columns, most points are alone in their cell at the first level"
        effect = f"the divergence stays near {2 * n_columns} and says little"
        yield Line("Note", f"Saturated: {cause}, so {effect}. Choose fewer.")
