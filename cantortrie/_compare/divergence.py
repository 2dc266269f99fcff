"""The trie of some groups' numeric columns: their coding divergence, open sets and picture."""

import math
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import graphviz
import numpy as np

from cantortrie._compare.design import Grouped, is_categorical
from cantortrie._compare.result import DivergenceSummary, HeavyCell, OpenSetSummary
from cantortrie._core.checks import listed
from cantortrie._data.exact import exact, nearest_float
from cantortrie._data.labels import Labels
from cantortrie._data.table import Column, Table
from cantortrie._tree.separation import Separation, separate
from cantortrie._trie.build import TrieStore
from cantortrie._trie.divergence import Saturation, count_points, symmetric_divergence
from cantortrie._trie.grid import grid_around
from cantortrie._trie.trie import CantorTrie

if TYPE_CHECKING:
    from cantortrie._compare.study import Study

# The cap at which groups that share a point, and so are infinitely alike, get a finite value.
_SHARED_POINTS_LEVEL = 10
_HEAVIEST_CELLS = 3
_LONGEST_LISTED_CODE = 400
_NODES_DRAWN = 40  # About as many as stay legible on one page.


class NoTrieError(ValueError):
    """No trie can hold some groups."""


def is_numeric(table: Table) -> bool:
    """Tell whether a trie takes a table as it is, but for its blank columns."""
    filled = [column for column in table.columns if not column.is_blank]
    return bool(filled) and all(c.field.kind != "category" and c.missing is None for c in filled)


def summarise_divergence(data: Grouped, max_level: int | None) -> DivergenceSummary | str:
    """Separate two groups, or say why that cannot be done."""
    try:
        table, labels = _points(data)
    except NoTrieError as reason:
        return str(reason)
    store = TrieStore.build(grid_around(table, None, 2), table, labels)
    found = [separate(store, own, np.array([1 - own]), max_level, "level") for own in range(2)]
    points = [count_points(store, [own]) for own in range(2)]
    is_infinite = max_level is None and found[0].unresolved.any()
    directed = [
        math.inf if is_infinite else Fraction(each.code_length, n_points)
        for each, n_points in zip(found, points, strict=True)
    ]
    capped = None
    if is_infinite:
        level = _SHARED_POINTS_LEVEL
        capped = level, symmetric_divergence(store, 0, 1, level, "level")
    return DivergenceSummary(
        value=float(directed[0] + directed[1]),
        max_level=max_level,
        capped=capped,
        shared_points=count_points(store, [0, 1]),
        mixed_cells=int(found[0].unresolved.sum()),
        is_saturated=Saturation.of(store, 0, 1).is_reached,
        bounds={
            column.name: (_plain(column.values.min(), column), _plain(column.values.max(), column))
            for column in table.columns
        },
        open_sets=tuple(
            _open_set(store, own, found[own], points[own], float(directed[own])) for own in range(2)
        ),
    )


def trie_graph(study: "Study") -> graphviz.Digraph:
    """Draw one trie of all the groups, with the cells that set each apart from the rest."""
    if not study.has_all_rows:
        raise NoTrieError("a trie needs all the rows in memory")
    trie, max_level = CantorTrie.from_data(*_points(study.data)), study.options.max_level
    highlight = {
        f"only {group}": trie.minimal_open_set(group, max_level=max_level, on_overlap="exclude")
        for group in trie.classes  # The legend sets each beside its class.
    }
    return trie.to_graphviz(highlight=highlight, max_nodes=_NODES_DRAWN)


def _points(data: Grouped) -> tuple[Table, Labels]:
    """Return the table if a trie takes it, or else the complete rows of its numbers and times."""
    takes_all = is_numeric(data.table)
    columns = [
        c for c in data.table.columns if not c.is_blank and (takes_all or not is_categorical(c))
    ]
    if not columns:
        raise NoTrieError("no column holds numbers or dates")
    table = Table(tuple(columns), data.table.named)
    complete = table.complete_rows()
    for code, group in enumerate(data.groups.classes):
        if not complete[rows := data.groups.codes == code].any():
            gappy = [c for c in table.take(rows).columns if c.missing is not None]
            blank = [column.name for column in gappy if column.is_blank]
            where = listed(blank) or f"one of {listed([column.name for column in gappy])}"
            raise NoTrieError(f"every row of group {group!r} lacks a value in {where}")
    return (
        (table, data.groups)
        if complete.all()
        else (table.take(complete), data.groups.take(complete))
    )


def _open_set(
    store: TrieStore, own: int, found: Separation, n_points: int, divergence: float
) -> OpenSetSummary:
    nodes, depths = found.nodes[~found.unresolved], found.depths[~found.unresolved]
    rows, code_length = store.counts[nodes, own], int(depths.sum(dtype=np.int64))
    top = np.argsort(-rows, kind="stable")[:_HEAVIEST_CELLS]
    return OpenSetSummary(
        group=store.labels.classes[own],
        rows=int(store.counts[0, own]),
        distinct_points=n_points,
        rows_covered=int(rows.sum()),
        directed_divergence=divergence,
        code_length=code_length,
        n_words=len(nodes),
        words=store.words(nodes, depths) if code_length <= _LONGEST_LISTED_CODE else None,
        heaviest=tuple(
            HeavyCell(word, int(mass), store.cell(word).clauses())
            for word, mass in zip(store.words(nodes[top], depths[top]), rows[top], strict=True)
        ),
    )


def _plain(bound: Any, column: Column) -> Any:
    """Turn a bound into a number, or an ISO 8601 string, without rounding it."""
    if column.field.kind != "number":
        import pandas as pd

        time = pd.Timestamp(bound) if column.field.kind == "date" else pd.Timedelta(bound)
        return time.isoformat().removesuffix("T00:00:00")
    quantity = exact(bound)
    is_whole = quantity.denominator == 1 and column.values.dtype.kind != "f"
    return int(quantity) if is_whole else nearest_float(quantity)
