import pytest

import parleymq
from testbed.captures import HELLOS, overheard


@pytest.fixture(scope="session")
def hellos():
    """Each client's HelloWorld."""
    with parleymq.Router() as router:
        return {hello: overheard(router.port, hello) for hello in HELLOS}


@pytest.fixture(params=HELLOS)
def chunks(hellos, request):
    return hellos[request.param]
