"""Random isolation trees, alone and in forests, over columns of any kind.

`keys` turns values into integers, `grow` draws the splits, `splits` stores them, and `descent`
finds each row's leaves. `tree` and `forest` hold the public classes.
"""
