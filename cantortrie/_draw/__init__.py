"""Drawing code that the pictures of trees, comparisons and maps share.

`style` and `tree` can always be imported. `plot` and `columns` import Matplotlib, which is
optional, so other modules import them only when a plot is asked for.
"""
