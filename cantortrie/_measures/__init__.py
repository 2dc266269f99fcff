"""Data-dependent dissimilarities, and one interface to any dissimilarity.

A *measure* (`mass`, `kernel` or `mp`) puts each row into one cell of each of several partitions.
`engine` and `search` turn those cells into matrices and neighbours, and `measure` holds the base
class. The estimators work on `dissimilarities`, which `resolve` makes from a measure, a metric or a
precomputed matrix.
"""
