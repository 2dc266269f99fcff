"""Forwarding imports only."""

from cantortrie._draw.tree import NoRendererError as NoRendererError  # FORWARD
from cantortrie._draw.tree import format_of as format_of  # FORWARD
from cantortrie._draw.tree import render_graph

to_image = render_graph  # FORWARD
