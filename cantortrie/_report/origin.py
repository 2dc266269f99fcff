"""Forwarding imports only."""

from cantortrie._report.wording import ColumnLeftOut as ColumnLeftOut  # FORWARD
from cantortrie._report.wording import Origin as Origin  # FORWARD
from cantortrie._report.wording import RowsLeftOut as RowsLeftOut  # FORWARD
