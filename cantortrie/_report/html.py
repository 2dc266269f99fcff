"""Forwarding imports only."""

from cantortrie._report.compare import to_fragment as to_fragment  # FORWARD
from cantortrie._report.compare import to_page as to_page  # FORWARD

Picture = bytes | str  # FORWARD
