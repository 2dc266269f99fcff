"""Forwarding imports."""  # FORWARD

# FORWARD
from cantortrie._measures.dissimilarities import Matrix as Matrix  # FORWARD
from cantortrie._measures.dissimilarities import PrecomputedGraph  # FORWARD
from cantortrie._measures.dissimilarities import check_scale as check_scale  # FORWARD
from cantortrie._measures.dissimilarities import plain_schema as plain_schema  # FORWARD
from cantortrie._measures.dissimilarities import read_values as read_values  # FORWARD
from cantortrie._measures.dissimilarities import to_floats as to_floats  # FORWARD
from cantortrie._measures.resolve import Points as Points  # FORWARD

Graph = PrecomputedGraph  # FORWARD
MatrixState = Matrix  # FORWARD
PointsState = Points  # FORWARD
