import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The directory of outside corpora and vector files, which lies beside the checkout or nowhere."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("no ../shared/data")
    return directory


@pytest.fixture(scope="session")
def python():
    """Runs a new interpreter with these arguments and environment variables, and returns what it printed."""

    def run_python(*args, **environment):
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])} | environment
        result = subprocess.run(
            [sys.executable, *map(str, args)], env=environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run_python
