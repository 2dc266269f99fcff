"""The nested `Selection` of an open set's cells, in which shared conditions are tested once."""

from collections.abc import Sequence

from cantortrie._tree.box import filters_of
from cantortrie._tree.export import Filter, Selection
from cantortrie._tree.store import Store, common_prefix

# The most alternatives in one OR of a query. With more, the parts repeat more of their shared
# conditions. With fewer, the text nests deeper, and parsers limit that.
_MOST_PARTS = 8


def select_cells(store: Store, words: Sequence[str]) -> Selection:
    """Describe the cells of some sorted words.

    The conditions that all the cells share are tested once. The words are then split into
    parts, and each part is described in the same way. Nesting along the tree instead could
    go deeper than a parser accepts.
    """
    partition, n_columns = store.partition, len(store.cell("").conditions)
    # A grid cuts its columns in turn, so a column's filter depends on that column's symbols alone.
    # Most cells then find all their filters here, and need no box.
    is_grid = partition.has_infinite_depth and partition.level_length == n_columns
    own_symbols = [slice(c, None, n_columns) if is_grid else slice(None) for c in range(n_columns)]
    known: list[dict[str, Filter]] = [{} for _ in range(n_columns)]
    # What is left of a filter inside a wider one, by the ids of both; None if nothing is.
    left: dict[tuple[int, int], Filter | None] = {}

    def filters(word: str) -> list[Filter]:
        pairs = [(seen, word[symbols]) for seen, symbols in zip(known, own_symbols, strict=True)]
        if all(key in seen for seen, key in pairs):
            return [seen[key] for seen, key in pairs]
        found = filters_of(store.cell(word))
        return [seen.setdefault(key, own) for (seen, key), own in zip(pairs, found, strict=True)]

    def select(words: Sequence[str], outer: list[Filter] | None) -> Selection:
        own = filters(common_prefix(words[0], words[-1]) if len(words) > 1 else words[0])
        needed = own if outer is None else []
        for narrow, wide in zip(own, outer or (), strict=False):
            if narrow is not wide:
                if (key := (id(narrow), id(wide))) not in left:
                    rest = narrow.without(wide)
                    left[key] = None if rest.takes_all else rest
                if kept := left[key]:
                    needed.append(kept)
        if len(words) == 1:
            return Selection(needed)
        size = 1  # A power of the most parts, so that all parts but the last are full.
        while size * _MOST_PARTS < len(words):
            size *= _MOST_PARTS
        parts = [select(words[start : start + size], own) for start in range(0, len(words), size)]
        return Selection(needed, parts)

    return select(words, None)
