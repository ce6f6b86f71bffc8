import pytest

from stilltrue import AsyncStillTrue, StillTrue


@pytest.fixture(params=["memory", "sqlite", pytest.param("kafka", marks=pytest.mark.kafka)])
def address(request, tmp_path):
    if request.param == "memory":
        return {"address": "memory://"}
    if request.param == "sqlite":
        return {"address": f"sqlite:///{tmp_path}/memory.db"}
    deployment = request.getfixturevalue("deployment")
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
