"""Trees, nodes and open sets, for any recursive partition of space.

A partition cuts space into *cells*, cuts each of those again, and so on. Each part of a cut has a
*symbol*, and the symbols on the path from the whole space to a cell are the cell's *word*. An
*open set* is a union of cells.

Start at `tree`, the public face of a `store`. `separation` finds the minimal open sets. `box`
describes a cell in the data's units, and `export` writes it as a pandas query or as SQL.
"""
