"""The exact trie of points on a base-b grid, and the coding divergence.

Start at `trie`. `embedding` and `grid` map points to words, with the exact arithmetic of `digits`.
`build` sorts the words and links the nodes, on which `divergence` and `search` answer queries.
`streaming` and `overlay` keep a trie up to date as rows come and go.

A word is infinite, so it is computed a *window* of symbols at a time. A *key* is one window packed
into an integer, so that keys sort as words do. A row's first key decides most comparisons.
"""
