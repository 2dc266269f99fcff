"""Compiling, threads, atomic output, limits and checks of arguments."""
