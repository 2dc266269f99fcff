"""A prefix tree over numeric data: how groups differ, where, and which rows are alike."""

import lazy_loader

__version__ = "0.1.0"

# The public names are listed in __init__.pyi. Each loads on first use, so that importing the
# package imports none of the heavy dependencies.
__getattr__, _, _names = lazy_loader.attach_stub(__name__, __file__)

# A star import leaves out the subpackages, since `distributed` needs an optional dependency.
__all__ = [name for name in _names if name not in ("distributed", "maps", "proximity")]


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
