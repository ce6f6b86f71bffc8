import sys
from pathlib import Path

import pytest

from tests.support.waiting import until

EXAMPLES = Path(__file__).parents[1] / "examples"
PRINTED = {
    "agent_memory.py": """\
  (thinking)
Leave from Paris.
Leave from Paris.
['Moved to Berlin']
  (thinking)
Leave from Berlin.
Forgot 3 records and 1 answer.
""",
    "shared_manual.py": """\
acme: Refunds are given for 30 days.
globex: Support opens at nine.
Redone for acme, as manual/refunds.md changed.
acme: Refunds are given for 14 days.
globex: Support opens at nine.
""",
}


@pytest.mark.parametrize("servers", ["memory", "kafka"])
@pytest.mark.parametrize("name", PRINTED)
async def test_an_example_prints_what_it_should(own, name, servers):
    env = {"STILLTRUE_KAFKA": "memory://"}
    if servers == "kafka":
        env = (await own.start()).env
    example = own.launch(command=[sys.executable, EXAMPLES / name], **env)
    await until(lambda: not example.running)
    assert (example.output(), example.wait(0)) == (PRINTED[name], True)
