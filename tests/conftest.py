import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["MPLBACKEND"] = "Agg"
# The tests run side by side, where the libraries' own threads would only wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    """Compile the kernels once before the workers start, or each worker would compile them all."""
    config = session.config
    if not config.getoption("numprocesses", None) or hasattr(config, "workerinput"):
        return
    from tests.warm_up import JOBS

    def run(name):
        # A job that fails is no reason to stop: the tests of the same code will say what is wrong.
        subprocess.run([sys.executable, "-m", "tests.warm_up", name], cwd=config.rootpath)

    with ThreadPoolExecutor(len(JOBS)) as pool:
        list(pool.map(run, JOBS))


@pytest.fixture(scope="session")
def data_folder():
    """The folder of public data sets that CANTORTRIE_DATA names."""
    folder = os.environ.get("CANTORTRIE_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("CANTORTRIE_DATA does not name a folder of data sets")
    return Path(folder)
