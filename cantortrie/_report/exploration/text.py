"""Forwarding imports only."""

from cantortrie._report.explore import to_text as to_text  # FORWARD
