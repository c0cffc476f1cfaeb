import os

import pytest
from hypothesis import settings

# torch's threads would spin, and so crawl beside the other test processes.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"

pytest_plugins = ["tests.support.boards", "tests.support.browser"]

# The same examples on every run, and no failure because the machine is busy.
settings.register_profile("edgekit", derandomize=True, deadline=None)
settings.load_profile("edgekit")


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    """Keeps tests, and the processes that they start, out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EDGEKIT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
