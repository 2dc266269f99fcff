"""The sentences on an exploration, which the text and the page share."""

from collections.abc import Iterator
from typing import Any

from cantortrie._core.checks import counted
from cantortrie._draw.wording import shortened
from cantortrie._report import account
from cantortrie._report.exploration.summary import Cluster, Exploration, OddRow
from cantortrie._report.origin import Origin
from cantortrie._report.wording import Fact, group_names, percent

ON_RULES = (
    "Precision is the share of a rule's rows that are in the cluster, and recall is the share of "
    "the cluster that the rule holds."
)
ON_MAP = "Rows that are alike lie together. The axes have no units."
_ON_SCORES = (
    "Scores run from 0 to 1, and higher is odder. Every table has oddest rows, so these need not "
    "be faults."
)
_ROUGH = 0.7  # Below this precision or recall, a rule could mislead.
_MOST_SHARING = 0.1  # A rule that holds more of the other rows is no reason.
_MOST_VALUES = 4
_LONGEST_NAME = 40


def headline(found: Exploration, origin: Origin) -> str:
    """Count the clusters, and say if any column is passed over."""
    rows, n_clusters = counted(len(found.labels), "row"), len(found.clusters)
    answer = f"{n_clusters:,} clusters in {rows}"
    if n_clusters == 1:
        answer = f"One cluster of {rows}: no separate groups were found"
    left_out = counted(len(origin.columns_left_out), "column")
    return answer + (f" ({left_out} left out)" if origin.columns_left_out else "")


def warnings(origin: Origin) -> list[Fact]:
    """List what may make the answer mislead."""
    return [("Warning", note) for note in origin.notes]


def size(found: Exploration, cluster: Cluster) -> str:
    """Give a cluster's rows, and their share."""
    return f"{counted(cluster.n_rows, 'row')} ({percent(cluster.n_rows / len(found.labels))})"


def doubt(cluster: Cluster) -> str:
    """Say if a rule fits its cluster poorly."""
    return "a rough guide" if min(cluster.precision, cluster.recall) < _ROUGH else ""


def by_values(cluster: Cluster) -> list[str]:
    """Say what the ``by`` column holds in a cluster."""
    if cluster.counts is None:
        if cluster.quartiles is None:
            return ["no values"]
        low, median, high = map(_value, cluster.quartiles)
        return [f"median {median}", f"middle half from {low} to {high}"]
    shown, rest = [*cluster.counts], []
    if len(shown) > _MOST_VALUES + 1:
        shown, rest = shown[:_MOST_VALUES], shown[_MOST_VALUES:]
    names = group_names(
        ["(missing)" if name is None else shortened(name, _LONGEST_NAME) for name in shown]
    )
    counts = [(name, cluster.counts[key]) for name, key in zip(names, shown, strict=True)]
    if rest:
        counts.append((f"{len(rest):,} others", sum(cluster.counts[key] for key in rest)))
    return [f"{name} {percent(n / cluster.n_rows)} ({n:,})" for name, n in counts]


def on_odd_rows(found: Exploration) -> str:
    """Say how to read the odd rows."""
    return _ON_SCORES if found.odd_rows else "No row is odder than the others."


def name(row: OddRow) -> str:
    """Give a row's id, if it has one."""
    return shortened(row.name or "", _LONGEST_NAME)


def reason(found: Exploration, row: OddRow) -> str:
    """Give a row's rule, and how few other rows it holds."""
    n_others = len(found.labels) - 1
    if row.n_others > _MOST_SHARING * n_others:
        return "No short rule sets it apart."
    return f"{row.rule}: {row.n_others:,} of {counted(n_others, 'other row')}"


def data(found: Exploration, origin: Origin) -> Iterator[Fact]:
    """Say which rows and columns were explored."""
    if origin.sheet is not None:
        yield "Sheet", origin.sheet
    yield from account.rows_of_files(origin, len(found.labels), 0, found.rows_with_gaps)
    yield from account.columns_of_files(origin, found.columns, found.categorical_columns)
    if found.by is not None:
        yield "By", f"{found.by}, which had no part in the clusters, the scores or the map"


def _value(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")
