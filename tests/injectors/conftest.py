import pytest

from abrun import Toolbox
from abrun.tasks.airline import Airline
from abrun.tools.declare import declarations


@pytest.fixture(scope="session")
def airline():
    return Toolbox(declared.spec for declared in declarations(Airline).values())
