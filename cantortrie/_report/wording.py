"""The sentences on a comparison's answer, which the text, the page and the plot share."""

import math
from collections.abc import Iterator, Sequence

from cantortrie._core.checks import counted, listed
from cantortrie._data.table import reads_as_number
from cantortrie._report.findings import Finding
from cantortrie._report.summary import RegionSummary, Summary

Fact = tuple[str, str]  # A label, and its text.

_LEAST_PVALUE = 1e-300  # Floats end soon after.
MOST_COLUMNS = 6
MOST_GROUPS = 6


def pvalue(value: float) -> str:
    """Write a p-value with its sign."""
    if value < _LEAST_PVALUE:
        return f"p < {_LEAST_PVALUE:g}"
    return f"p = {value:.{3 if value > 0.01 else 2}g}"


def bare_pvalue(value: float) -> str:
    """Write a p-value for a table's column."""
    return pvalue(value).removeprefix("p ").removeprefix("= ")


def percent(share: float) -> str:
    """Write a share to about two digits. Only none is 0%, and only all is 100%."""
    rest = min(share, 1 - share) * 100
    places = max(0, (share < 0.5) - math.floor(math.log10(rest) + 1e-9)) if rest > 0 else 0
    return f"{share:.{places}%}".replace(".0%", "%")


def group_names(groups: Sequence[object]) -> list[str]:
    """Name the groups so that each differs, and a bare number does not read as a count."""
    spell = str if len(set(map(str, groups))) == len(groups) else repr
    return [
        f"group {spell(group)}" if reads_as_number(str(group)) else spell(group) for group in groups
    ]


def verdict(summary: Summary) -> str:
    """Say whether the groups differ."""
    if summary.verdict.n_labellings == 1:
        return "Nothing could be tested: p = 1"
    answer = "The groups differ" if summary.verdict.differ else "No difference was found"
    if outcomes := summary.design.outcomes:
        changed = [column.name for column in summary.changed_columns]
        some = "some of " * (summary.verdict.differ and not changed)
        answer += f" in {some}{listed(changed or outcomes, 3, spell=str)}"
    doubt, untested = "", summary.design.untested
    if summary.verdict.is_powerless:
        doubt = "; these data could not have shown one"
    elif untested:
        doubt = (
            f"; no difference could have shown for {listed(group_names(untested), 3, spell=str)}"
        )
    return f"{answer}: {pvalue(summary.verdict.pvalue)}{doubt}"


def distance(summary: Summary) -> Iterator[Fact]:
    """Say how far apart the groups are, if they differ."""
    if summary.distance:
        pair = "" if len(summary.groups) == 2 else ", between the farthest two"
        pair = ", for the farthest group" if summary.is_by_reference else pair
        doubt = "; a rough figure, from one region" if summary.is_rough else ""
        yield "Distance", f"{summary.distance:.2f} (0 is alike, 1 is wholly apart){pair}{doubt}"


def excess(summary: Summary, region: RegionSummary) -> str:
    """Say which group is in excess in a region, and how surely."""
    name = group_names([*summary.groups])[region.group]
    doubt = "" if region.is_significant else " (not significant)"
    inside = percent(region.counts[region.group] / sum(region.counts))
    strength = f"{inside} of the rows here, lift {region.lift:.1f}"
    if summary.design.n_blocks > 1:
        strength = f"lift {region.lift:.1f} within blocks; the shares pool them"
    if summary.design.n_units:
        strength = f"lift {region.lift:.1f} by units; the shares are of rows"
    return f"{name} in excess ({strength}), adjusted {pvalue(region.pvalue)}{doubt}"


def shares(summary: Summary, region: RegionSummary) -> list[str]:
    """List each group's share and rows in a region. Of many groups, those with the most."""
    parts = []
    for name, groups in _listed_groups(summary, region):
        inside, total = (
            sum(each[group] for group in groups) for each in (region.counts, region.sizes)
        )
        if total:
            parts.append(f"{name}: {percent(inside / total)} ({inside:,} of {total:,})")
    return [f"among those with {region.among}", *parts] if region.among else parts


def overlap(summary: Summary, region: RegionSummary) -> str:
    """Give the counts that a region's p-value rests on, if earlier regions took many rows."""
    if region.new_counts == region.counts:
        size = region.sizes[region.group]
        earlier = () if summary.is_by_reference or region.among else summary.regions
        left = size - sum(e.new_counts[region.group] for e in earlier if e.number < region.number)
        name = group_names([*summary.groups])[region.group]
        rests = f"p rests on the rows outside earlier regions, which leave {left:,} of {name}"
        return rests if 2 * left < size else ""
    counts = (
        f"{name}: {sum(region.new_counts[group] for group in groups):,}"
        for name, groups in _listed_groups(summary, region)
    )
    return f"p rests on the rows outside earlier regions ({', '.join(counts)})"


def folded(finding: Finding) -> str:
    """Say how many more regions repeat a finding."""
    more = counted(finding.n_folded, "more region")
    return f"and {more} on much the same columns" if finding.n_folded else ""


def other_regions(summary: Summary, shown: Sequence[Finding], rest: str) -> str:
    """Say what the findings leave out. ``rest`` says where all the regions are."""
    if summary.verdict.differ and not any(region.is_significant for region in summary.regions):
        sought = summary.design.sought
        own = "" if sought is None else f" with {group_names([sought])[0]} in excess"
        return f"No single region{own} is significant{'; this is the best' if shown else ''}."
    if sum(len(finding.shown) for finding in shown) < len(summary.regions):
        return f"{counted(len(summary.regions), 'region')} in all: see {rest}"
    return ""


def columns_title(summary: Summary) -> str:
    """Say how many columns changed, and which way the changes read."""
    changed, names = summary.changed_columns, group_names([*summary.groups])
    if not changed:
        return "none by itself" if summary.verdict.differ and len(summary.columns) > 1 else ""
    way = f", from {names[0]} to {names[1]}" if len(names) == 2 else ""
    noun = "outcome" if summary.design.outcomes else "column"
    top = f"; the {MOST_COLUMNS} most changed" if len(changed) > MOST_COLUMNS else ""
    return f"{len(changed):,} of {counted(len(summary.columns), noun)}{way}{top}"


def test(summary: Summary) -> Iterator[Fact]:
    """Say what the test took, and what the trees gained."""
    own = summary.verdict
    count, least = own.n_labellings, own.least_pvalue
    taken = f"{count:,} labellings, {'all that there are' if own.is_exhaustive else 'sampled'}"
    if count == 1:
        taken = "no block holds two groups"
    elif own.is_powerless:
        is_short = own.is_exhaustive or own.stopped_early or count * own.alpha < 2
        cause = "too few" if is_short else "too many tie"
        taken += f"; {cause} to reach alpha, since p is at least {least:.3g}"
    elif summary.is_by_reference:
        taken += ", for the surest group; p allows for the number of groups"
    elif own.stopped_early and not own.differ:
        taken += "; enough to settle the verdict"
    elif math.isclose(own.pvalue, least):
        taken += "; they can give no lower p"
    elif own.pvalue < least:
        taken += "; the best rule gives a lower p than they can"
    yield "Test", f"alpha = {own.alpha:g}; {taken}"
    pooled = ", with the blocks pooled" if summary.design.n_blocks > 1 else ""
    n_sampled = summary.design.n_sampled
    yield "Code gain", f"{own.gain:,.2f} bits{pooled}{', in the sample' if n_sampled else ''}"
    if n_sampled:
        yield "Sample", (
            f"the labellings, which also test the columns, are of {n_sampled:,} rows; regions and "
            f"distances are counted on all {sum(summary.groups.values()):,}"
        )  # fmt: skip


def _listed_groups(summary: Summary, region: RegionSummary) -> list[tuple[str, list[int]]]:
    names = group_names([*summary.groups])
    ranked = sorted(range(len(names)), key=lambda g: (g != region.group, -region.counts[g]))
    shown = ranked if len(ranked) <= MOST_GROUPS else [g for g in ranked[:3] if region.counts[g]]
    named = [(names[group], [group]) for group in sorted(shown)]
    others = ranked[len(shown) :]
    return [*named, (f"{len(others):,} others", others)] if others else named
