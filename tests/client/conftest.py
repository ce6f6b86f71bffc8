import pytest

from stilltrue import AsyncStillTrue, StillTrue


@pytest.fixture(params=["memory", "kafka"])
def address(request, deployment):
    if request.param == "memory":
        return {"address": "memory://"}
    return {"address": deployment.kafka, "prefix": deployment.prefix}


@pytest.fixture
def st(address):
    with StillTrue(**address) as st:
        yield st


@pytest.fixture
async def ast(address):
    async with AsyncStillTrue(**address) as st:
        yield st


@pytest.fixture
def alice(st, tenant):
    return st.tenant(tenant)
