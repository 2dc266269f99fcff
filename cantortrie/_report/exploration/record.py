"""Forwarding imports only."""

from cantortrie._report.json import exploration_to_dict as to_dict  # noqa: F401  # FORWARD
