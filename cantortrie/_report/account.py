"""Forwarding imports only."""

from cantortrie._report.wording import identifier_warning as giveaway  # noqa: F401  # FORWARD
