"""Forwarding imports only."""

from cantortrie._report.blocks import wrap_labelled as field  # noqa: F401  # FORWARD
