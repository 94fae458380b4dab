import shutil

import pytest


@pytest.fixture
def program():
    def found(name):
        return shutil.which(name) or pytest.skip(f"{name} is not installed")

    return found
