from types import SimpleNamespace

import pandas as pd
import pytest

from cantortrie._cli.main import parse_arguments
from cantortrie._cli.table import read_groups, read_sample
from cantortrie._files.cells import resolve
from cantortrie._files.columns import Spelling, as_typed
from cantortrie._files.read import read_cells
from tests.cli.conftest import command, report, result, run, write  # noqa: F401


@pytest.fixture
def sample():
    return lambda *arguments: read_sample(parse_arguments(["compare", *map(str, arguments)]))


@pytest.fixture
def load():
    """Type every column and row of a file, whether or not they would make a comparison."""

    def load(path, by="G", encoding="utf-8", spelling=None, case=None):
        cells = read_cells(path, column=by, encoding=encoding)
        by = resolve(by, list(cells.frame), flag="--by", noun="column")
        others = cells.frame.drop(columns=by).items()
        values = {name: as_typed(column, spelling or Spelling()) for name, column in others}
        groups = read_groups(cells.frame[by], case)
        return SimpleNamespace(values=pd.DataFrame(values), groups=groups, unnamed=cells.unnamed)

    return load
