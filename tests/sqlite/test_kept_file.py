"""A file that any release wrote opens, whole, in this one.

`python -m tests.sqlite.test_kept_file` saves a file in today's layout. Never change a saved one.
"""

import asyncio
import gzip
import json
import tempfile
from pathlib import Path

import pytest

from stilltrue import AsyncStillTrue
from stilltrue_resolver.store.sqlite.file import LAYOUT

FOLDER = Path(__file__).parents[1] / "formats"
KEPT = sorted(FOLDER.glob("sqlite-*.db.gz"))


async def keep(path):
    async with AsyncStillTrue(f"sqlite:///{path}") as st:
        alice = st.tenant("alice")
        old = await alice.remember("Paris", id="m1", fact="city", at="2025-01-01")
        premises = (await alice.recall([old], premises=True)).premises
        for id in ("handled", "unhandled"):
            await alice.conclude("Parisian", id=id, depends_on=premises)
        new = await alice.remember("Berlin", id="m2", fact="city", expires_at="2125-01-01")
        premises = (await alice.recall([new], premises=True)).premises
        await alice.conclude("Berliner", id="valid", depends_on=premises)
        await alice.remember("secret", id="gone")
        await alice.forget("gone")
        group = await st.session.transport.subscribe("g", True)
        for ticket, notice in await group.poll():
            if json.loads(notice)["connection_id"] == "handled":
                await group.acknowledge(ticket)
        await group.close()
    with gzip.open(FOLDER / f"sqlite-{LAYOUT}.db.gz", "xb") as file:
        file.write(path.read_bytes())


def test_todays_layout_has_been_kept():
    assert FOLDER / f"sqlite-{LAYOUT}.db.gz" in KEPT


@pytest.mark.parametrize("kept", KEPT, ids=lambda kept: kept.name)
async def test_a_kept_file_has_its_data_notices_and_jobs_and_takes_more(kept, path, address):
    path.write_bytes(gzip.decompress(kept.read_bytes()))
    async with AsyncStillTrue(address) as st:
        alice, transport = st.tenant("alice"), st.session.transport
        assert [v["content"] for v in await alice.history(fact="city")] == ["Berlin", "Paris"]
        assert (await alice.recall(["gone"])).withheld == [{"id": "gone", "reason": "erased"}]
        assert (await alice.check("valid")).status == "valid"
        await alice.remember("Rome", fact="city")
        notices = await (await transport.subscribe("g", True)).poll()
        assert [json.loads(n)["connection_id"] for _, n in notices] == ["unhandled", "valid"]
        assert (await transport.store.job_counts(0))[1] >= 1  # the expiry of "Berlin"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(keep(Path(folder) / "memory.db"))
