"""Forwarding imports only."""

from typing import TYPE_CHECKING

from cantortrie._compare.result import Analysis as Answer  # FORWARD
from cantortrie._compare.result import DivergenceSummary, Effect, OpenSetSummary  # FORWARD
from cantortrie._compare.result import Pair as PairSummary  # FORWARD
from cantortrie._compare.result import Region as RegionSummary  # FORWARD

if TYPE_CHECKING:
    from cantortrie._compare.study import Study as Summary  # FORWARD
else:
    Summary = Answer  # FORWARD

__all__ = [
    "Answer",
    "DivergenceSummary",
    "Effect",
    "OpenSetSummary",
    "PairSummary",
    "RegionSummary",
    "Summary",
]
