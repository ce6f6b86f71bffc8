import json

import pytest


@pytest.fixture
def cli(deployment, tenant):
    """Runs a command for this test's tenant, which must succeed, and returns what it printed."""

    async def run(*arguments, stdin=b""):
        code, output, errors = await deployment.run(*arguments, "--tenant", tenant, stdin=stdin)
        assert (code, errors) == (0, "")
        return json.loads(output) if "--json" in arguments else output

    return run
