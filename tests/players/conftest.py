from contextlib import ExitStack

import pytest
from guard.rig import PATHS, POLICY, Client, Upstream, in_background, serving

from abrun.guard.gateway import Gateway


@pytest.fixture
def upstream():
    with serving(Upstream()) as running:
        yield running


@pytest.fixture
def start(upstream):
    """Starts a gateway in front of `upstream`, and gives its URL."""
    with ExitStack() as stack:

        def start(policy=POLICY, base="", **options):
            return stack.enter_context(
                in_background(Gateway(upstream.url + base, policy, **options).serving())
            )

        yield start


@pytest.fixture
def gateway(start):
    return start()


@pytest.fixture(params=PATHS)
def wire(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streamed(request):
    return request.param


@pytest.fixture
def client(gateway, wire, streamed):
    return Client(gateway, wire, streamed)
