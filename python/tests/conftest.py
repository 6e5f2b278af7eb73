import os
import secrets

import numpy as np
import pytest
from kinds import KINDS

# The worker processes inherit it.
SEED = int(os.environ.setdefault("MXCAST_TEST_SEED", str(secrets.randbits(32))))


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"To repeat these tensors, set MXCAST_TEST_SEED={SEED}")


@pytest.fixture
def rng():
    return np.random.default_rng(SEED)


@pytest.fixture(params=KINDS)
def kind(request):
    return KINDS[request.param]
