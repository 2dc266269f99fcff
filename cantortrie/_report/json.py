"""A summary as plain data, which `json.dumps` takes as it is."""

import math
from dataclasses import asdict
from typing import Any

from cantortrie._report import account
from cantortrie._report.origin import Origin
from cantortrie._report.summary import Answer, OpenSetSummary, PairSummary, RegionSummary, Summary

Record = dict[str, Any]


def to_dict(summary: Summary, origin: Origin | None = None) -> Record:
    """Describe a comparison, and its files if it has any. One pair's keys stand at the top."""
    design = summary.design
    record = _answer(summary, origin) | {
        "warnings": account.warnings(summary, origin),
        "alpha": summary.verdict.alpha,
        "seed": design.seed,
        "by": design.by,
        "within": design.within,
        "unit": design.unit,
        "n_units": design.n_units,
        "outcome": design.outcomes or None,
        "reference": design.reference,
        "effects": [effect._asdict() for effect in summary.effects],
        "imbalance": summary.imbalance
        and {"pvalue": summary.imbalance.verdict.pvalue, "columns": _columns(summary.imbalance)},
        "groups": list(summary.groups),
        "group_rows": summary.groups,
        "rows_used": sum(summary.groups.values()),
        "rows_sampled": design.n_sampled,
        "rows_with_gaps": design.rows_with_gaps,
        "columns": design.columns,
        "categorical_columns": design.categorical_columns,
    }
    if origin:
        record |= of_files(origin)
    pairs = [_pair(pair, origin) for pair in summary.pairs]
    plain: Record = _plain(record | (pairs[0] if len(summary.groups) == 2 else {"pairs": pairs}))
    return plain


def _answer(answer: Answer, origin: Origin | None) -> Record:
    found = [_region(region, answer, origin) for region in answer.regions]
    passed = [region for region in found if region["pvalue"] <= answer.verdict.alpha]
    return {
        "pvalue": answer.verdict.pvalue,
        "statistic": answer.verdict.gain,
        "distance": answer.distance,
        "n_labellings": answer.verdict.n_labellings,
        "least_pvalue": answer.verdict.least_pvalue,
        "is_exhaustive": answer.verdict.is_exhaustive,
        "regions": passed,
        "best_insignificant_region": found[0] if found and not passed else None,
        "column_changes": _columns(answer),
    }


def _columns(answer: Answer) -> list[Record]:
    return [
        {"column": c.name, "distance": c.distance, "pvalue": c.pvalue, "change": c.change}
        for c in answer.columns
    ]


def _region(region: RegionSummary, answer: Answer, origin: Origin | None) -> Record:
    counts = dict(zip(answer.groups, region.counts, strict=True))
    record = {
        "rule": region.rule,
        "group": list(answer.groups)[region.group],
        "pvalue": region.pvalue,
        "counts": counts,
        "new_counts": dict(zip(answer.groups, region.new_counts, strict=True)),
        "shares": {group: counts[group] / rows for group, rows in answer.groups.items()},
        "lift": region.lift,
        "rows": region.rows,
    }
    if region.among:
        record |= {
            "among": region.among,
            "among_counts": dict(zip(answer.groups, region.sizes, strict=True)),
            "effect_inside": region.effects[0]._asdict(),
            "effect_outside": region.effects[1]._asdict(),
        }
    if origin and region.rows is not None:  # Its rows include those that were left out.
        record |= {"rows": origin.positions[region.rows], "lines": origin.lines[region.rows]}
    return record


def of_files(origin: Origin) -> Record:
    """Describe what was read, and what was left out."""
    return {
        "sheet": origin.sheet,
        "rows_left_out": [
            {"reason": each.reason, "rows": len(each.lines), "lines": each.lines}
            | ({"file": each.file} if each.file else {})
            for each in origin.rows_left_out
        ],
        "columns_left_out": {each.name: each.reason for each in origin.columns_left_out},
    }


def _pair(pair: PairSummary, origin: Origin | None) -> Record:
    record: Record = {"groups": pair.groups}
    if pair.answer:
        record |= {"adjusted_pvalue": pair.adjusted_pvalue} | _answer(pair.answer, origin)
    own = pair.divergence
    if isinstance(own, str):
        return record | {"coding_divergence": None, "unmeasured": own}
    return record | {
        "coding_divergence": own.value,
        "unmeasured": None,
        "divergence_columns": list(own.bounds),
        "divergence_rows": sum(side.rows for side in own.open_sets),
        "max_level": own.max_level,
        "shared_points": own.shared_points,
        "capped": own.capped and {"max_level": own.capped[0], "coding_divergence": own.capped[1]},
        "mixed_cells": own.mixed_cells,
        "saturated": own.is_saturated,
        "bounds": own.bounds,
        "open_sets": list(map(_open_set, own.open_sets)),
    }


def _open_set(side: OpenSetSummary) -> Record:
    heaviest = [
        {"word": cell.word, "rows": cell.rows, "cell": " and ".join(cell.clauses) or "everywhere"}
        for cell in side.heaviest
    ]
    return asdict(side) | {"heaviest": heaviest}


def _plain(value: Any) -> Any:
    """Leave only what JSON has. An infinity becomes None, and a name of another type its text."""
    if isinstance(value, dict):
        keys = (key if isinstance(key, str | int | float) else str(key) for key in value)
        return dict(zip(keys, map(_plain, value.values()), strict=True))
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if hasattr(value, "tolist"):
        return value.tolist()
    return value if isinstance(value, str | int | None) else str(value)
