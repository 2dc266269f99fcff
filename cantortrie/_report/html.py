"""A summary as tables for a notebook, or as one page that needs no other file."""

from collections.abc import Iterable, Iterator

from cantortrie._core.checks import counted
from cantortrie._report import account, experiment, markup, pairs, wording
from cantortrie._report.findings import findings
from cantortrie._report.markup import Picture as Picture
from cantortrie._report.markup import Row
from cantortrie._report.origin import Origin
from cantortrie._report.summary import RegionSummary, Summary


def to_fragment(summary: Summary) -> str:
    """Write the report for a notebook."""
    tables = _lead(summary, None), *(table for _, table in _sections(summary, None))
    headline = markup.escaped(account.headline(summary, None))
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p><strong>{headline}</strong></p>{''.join(tables)}</div>"
    )


def to_page(summary: Summary, origin: Origin | None, plot: Picture, trie: Picture) -> str:
    """Write the report with its pictures."""
    headline, sections = account.headline(summary, origin), list(_sections(summary, origin))
    sections.insert(-2, ("Plot", markup.figure(plot, "The regions and the changed columns")))
    sections.append(("The trie", markup.figure(trie, "The cells that hold only one group")))
    return markup.page(headline, _lead(summary, origin), sections)


def _lead(summary: Summary, origin: Origin | None) -> str:
    warnings = [("Warning", text) for text in account.warnings(summary, origin)]
    return markup.table([*warnings, *wording.distance(summary)])


def _sections(summary: Summary, origin: Origin | None) -> Iterator[tuple[str, str]]:
    effects = [
        (experiment.contrast(each), experiment.subject(each), experiment.estimate(each),
         experiment.significance(each), experiment.means(each))
        for each in summary.effects
    ]  # fmt: skip
    difference = f"Difference ({experiment.level(summary)})"
    yield "Effects", markup.table(effects, ("Groups", "Outcome", difference, "Unadjusted", "Means"))
    if summary.is_by_reference:
        rows = [experiment.against_reference(summary, pair) for pair in summary.pairs]
        table = markup.table(rows, ("Group", "Distance", "p (Holm)", "Top rule"))
        yield "Reference", markup.note(experiment.reference_title(summary)) + table
    else:
        yield "Regions", _regions(summary)
    columns = [
        (str(column.name), f"{column.distance:.2f}", wording.pvalue(column.pvalue), column.change)
        for column in summary.changed_columns[: wording.MOST_COLUMNS]
    ]
    heading = "Column", "Distance", "Adjusted", "Change"
    yield (
        "Changed columns",
        markup.note(wording.columns_title(summary)) + markup.table(columns, heading),
    )
    yield (
        "What was compared",
        markup.table(
            [*experiment.imbalance(summary), *wording.test(summary), *account.data(summary, origin)]
        ),
    )
    yield (
        "Separating the groups",
        _pairs(summary) if summary.pairs and not summary.is_by_reference else "",
    )


def _regions(summary: Summary) -> str:
    """Show the findings, with the other regions a click away."""

    def table(regions: Iterable[RegionSummary]) -> str:
        rows: list[Row] = [
            (f"Region {region.number}", region.rule, wording.shares(summary, region),
             [wording.excess(summary, region), wording.overlap(summary, region),
              experiment.in_and_out(region)])
            for region in regions
        ]  # fmt: skip
        return markup.table(rows, ("", "Rule", "Share of each group", "Finding"))

    found = findings(summary.regions)
    shown = [region for finding in found for region in finding.shown]
    if others := [region for region in summary.regions if region not in shown]:
        more = counted(len(others), "more region")
        return f"{table(shown)}<details><summary>{more}</summary>{table(others)}</details>"
    return table(shown) + markup.note(wording.other_regions(summary, found, ""))


def _pairs(summary: Summary) -> str:
    (heading, *rows), (first, *others) = pairs.table(summary), summary.pairs
    sizes = (list(map(pairs.size, pairs.open_sets(pair))) for pair in summary.pairs)
    sized: list[Row] = [(*row, size) for row, size in zip(rows, sizes, strict=True)]
    caveats = () if others else pairs.caveats(summary, first)
    return markup.table(sized, (*heading, "Open sets")) + markup.table(caveats)
