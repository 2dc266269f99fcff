"""Forwarding imports only."""

from cantortrie._report.compare import to_text as to_text  # FORWARD
