"""An exploration as plain data, which `json.dumps` takes as it is."""

from cantortrie._report.exploration import wording
from cantortrie._report.exploration.summary import Cluster, Exploration, OddRow
from cantortrie._report.json import Record, of_files
from cantortrie._report.origin import Origin


def to_dict(found: Exploration, origin: Origin) -> Record:
    """Describe an exploration and its file."""
    return {
        "clusters": list(map(_cluster, found.clusters)),
        "odd_rows": [_odd_row(row, found, origin) for row in found.odd_rows],
        "warnings": list(origin.notes),
        "seed": found.seed,
        "by": found.by,
        "id_column": found.id_column,
        "rows_used": len(found.labels),
        "rows_with_gaps": found.rows_with_gaps,
        "columns": found.columns,
        "categorical_columns": found.categorical_columns,
    } | of_files(origin)


def _cluster(cluster: Cluster) -> Record:
    counts, quartiles = cluster.counts, cluster.quartiles
    return {
        "cluster": cluster.number,
        "n_rows": cluster.n_rows,
        "rule": cluster.rule,
        "precision": cluster.precision,
        "recall": cluster.recall,
        # No value is empty, so the empty key is free for gaps.
        "by_counts": counts and {name or "": n for name, n in counts.items()},
        "by_quartiles": quartiles
        and [each if isinstance(each, int | float) else each.isoformat() for each in quartiles],
    }


def _odd_row(row: OddRow, found: Exploration, origin: Origin) -> Record:
    return {
        "line": int(origin.lines[row.position]),
        "row": row.position,
        "id": row.name,
        "cluster": row.cluster,
        "score": row.score,
        "rule": row.rule,
        "n_others": row.n_others,
        "reason": wording.reason(found, row),
    }
