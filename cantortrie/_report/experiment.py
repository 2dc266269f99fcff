"""The sentences on effects, on imbalance, and on each group against a reference."""

import math
from collections.abc import Iterator

from cantortrie._core.checks import counted, listed
from cantortrie._report import wording
from cantortrie._report.summary import Effect, PairSummary, RegionSummary, Summary
from cantortrie._report.wording import Fact

_MOST_UNBALANCED = 3


def level(summary: Summary) -> str:
    """Name the intervals."""
    return f"{100 * (1 - summary.verdict.alpha):g}% interval"


def subject(effect: Effect) -> str:
    """Name what an effect is on."""
    return str(effect.outcome) + (f", {effect.measure}" if effect.measure != "mean" else "")


def contrast(effect: Effect) -> str:
    """Name the two groups of an effect."""
    return " minus ".join(wording.group_names([effect.group, effect.reference]))


def estimate(effect: Effect, name: str = "") -> str:
    """Write a difference with its interval, which may be named."""
    if math.isnan(effect.difference):
        return "unknown, since no values can be compared"
    difference, low, high = (_number(effect, each, "+") for each in effect[1:4])
    points = " points" * effect.is_rate
    if math.isnan(effect.low):
        return f"{difference}{points} (no interval: too few values vary)"
    return f"{difference}{points} ({f'{name} {low}'.strip()} to {high})"


def means(effect: Effect) -> str:
    """Give the two means, unless blocks make them tell another difference."""
    both = effect.mean, effect.reference_mean
    if not math.isclose(both[0] - both[1], effect.difference, rel_tol=1e-6, abs_tol=1e-300):
        return ""
    return " against ".join(
        wording.percent(each) if effect.is_rate else _number(effect, each) for each in both
    )


def significance(effect: Effect) -> str:
    """Give an effect's own p-value, if it has one."""
    return "" if math.isnan(effect.pvalue) else wording.pvalue(effect.pvalue)


def surest(summary: Summary, most: int) -> list[Effect]:
    """Keep the effects that chance explains least, in their order."""
    effects = summary.effects
    order = sorted(range(len(effects)), key=lambda at: min(1.0, effects[at].pvalue))
    return [effects[at] for at in sorted(order[:most])]


def in_and_out(region: RegionSummary) -> str:
    """Give the effect among the rows that a region's covariates pick, and among the others."""
    if not region.effects or math.isnan(region.effects[0].difference):
        return ""
    inside, outside = region.effects
    return (
        f"{subject(inside)}, {contrast(inside)}: {estimate(inside)} where {region.among}, and "
        f"{estimate(outside)} elsewhere. The first is flattered, since the rule was searched for."
    )


def imbalance(summary: Summary) -> Iterator[Fact]:
    """Say whether the groups differ in their covariates."""
    if (own := summary.imbalance) is None:
        return
    pvalue = wording.pvalue(own.verdict.pvalue)
    if not own.verdict.differ:
        yield "Imbalance", f"none was found in {counted(len(own.columns), 'covariate')} ({pvalue})"
        return
    yield "Imbalance", f"the covariates differ ({pvalue}), and the effects are not adjusted for it"
    changes = [f"{each.name}: {each.change}" for each in own.changed_columns]
    changes = changes or ["no covariate differs by itself"]
    yield "", listed(changes, _MOST_UNBALANCED, spell=str, joint="; ")


def differs(summary: Summary, pair: PairSummary) -> bool:
    """Tell whether a pair differs, once the number of pairs is allowed for."""
    return pair.adjusted_pvalue <= summary.verdict.alpha


def reference_title(summary: Summary) -> str:
    """Say how many groups differ from the reference."""
    n_differing = sum(differs(summary, pair) for pair in summary.pairs)
    (name,) = wording.group_names([summary.design.reference])
    return f"{name}; groups that differ from it: {n_differing:,} of {len(summary.pairs):,}"


def against_reference(summary: Summary, pair: PairSummary) -> tuple[str, str, str, str]:
    """Give a group, its distance, its adjusted p-value and its top rule."""
    answer, rule = pair.answer, ""
    assert answer is not None
    if differs(summary, pair) and answer.regions:
        top = answer.regions[0]
        before, after = (
            wording.percent(n / size) for n, size in zip(top.counts, top.sizes, strict=True)
        )
        doubt = "" if top.is_significant else " (a rough guide)"
        rule = f"{top.rule}: {before} to {after}{doubt}"
    elif pair.least_pvalue > summary.verdict.alpha and not differs(summary, pair):
        rule = "too few data to show a difference"
    distance = f"{answer.distance:.2f}" if differs(summary, pair) else "-"
    return str(pair.groups[1]), distance, wording.bare_pvalue(pair.adjusted_pvalue), rule


def _number(effect: Effect, value: float, sign: str = "") -> str:
    """Keep the digits that the interval's width calls for."""
    factor = 100 if effect.is_rate else 1
    size = factor * (abs(effect.difference) if math.isnan(effect.low) else effect.high - effect.low)
    if not 1e-6 < size < 1e15:
        return f"{factor * value:{sign}.3g}"
    return f"{factor * value:{sign},.{max(0, 2 - math.floor(math.log10(size)))}f}"
