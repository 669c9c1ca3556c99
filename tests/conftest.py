import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

# The libraries hold a million long-lived objects, which by default are traversed many times.
gc.set_threshold(50_000)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The directory of real glitches, plots and strain, which is not part of the repository."""
    directory = Path(os.environ.get("SKDIMRED_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip("real data is not distributed with the project; set SKDIMRED_DATA to use it")
    return directory
