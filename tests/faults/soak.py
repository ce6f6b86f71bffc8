"""`python -m tests.faults.soak [--faults N] [--seed S]`: overlapping faults under load.

The workers run with their own timings, so a death costs a whole session. Afterwards come the tests
that are too slow for `make test`.
"""

import argparse
import asyncio
import logging
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from redis.asyncio import Redis

from tests.faults.heavy_inputs import SECRET, HeavyInputs
from tests.faults.load import Load
from tests.faults.nemesis import nemesis


def rounds(rng, families):
    """For ever, one fault from each of some families. Each comes up as often as its fellows."""
    decks = {family: [] for family in families}
    while True:
        chosen = rng.sample(list(families), rng.choice([1, 2, 2, 3, 4]))
        for family in chosen:
            faults = list(families[family])
            decks[family] = decks[family] or rng.sample(faults, len(faults))
        yield [decks[family].pop() for family in chosen]


async def soak(folder, total, seed):
    rng, began = random.Random(seed), time.monotonic()
    async with nemesis(folder, rng, injections=("poison",)) as faults:
        async with Load(faults.cluster, seed, pause=0.15) as load:
            faults.families["input"] = HeavyInputs(faults.cluster, load).faults
            for names in rounds(rng, faults.families):
                if faults.done.total() >= total:
                    break
                print(f"{time.monotonic() - began:5.0f} s  {' + '.join(names)}", flush=True)
                await faults.inflict(*names)
                await load.progress()
                await asyncio.sleep(rng.uniform(0, 2))  # some healthy time, for a rewind to undo
        report = await load.report()
        for name, times in sorted(faults.done.items()):
            print(f"{times:5}  {name}")
        print(
            f"{faults.done.total()} faults in {time.monotonic() - began:.0f} s, seed {seed}: "
            f"{len(load.checks):,} requests, {len(load.models):,} modelled tenants, "
            f"{len(load.episodes):,} tenants with episodes, "
            f"{len(faults.cluster.seen['reassessments']):,} notices, "
            f"{load.reused_sequences()} sequences used twice"
        )
        for kind, problems in vars(report).items():
            print(f"{len(problems):5}  {kind.replace('_', ' ')}", *problems[:3], sep="\n")
        left = await keys_that_hold(faults.redis, SECRET.encode())
        print(f"{len(left):5}  keys with erased text", *left[:3], sep="\n")
        return not report.problems and not left


async def keys_that_hold(server, text):
    async with Redis.from_url(server.url) as redis:
        keys = await redis.keys("*:rows:*")
        return [key for key in keys if any(text in row for row in await redis.hvals(key))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--no-slow-tests", action="store_true")
    options = parser.parse_args()
    logging.disable()  # the drivers log every retry
    folder = Path(tempfile.mkdtemp(prefix="soak"))
    print(f"Seed {options.seed}. Logs are in {folder}, which is kept if the soak fails.")
    if not asyncio.run(soak(folder, options.faults, options.seed)):
        sys.exit(1)
    shutil.rmtree(folder)
    if options.no_slow_tests:
        return
    slow = Path(__file__).parent.glob("slow_*.py")
    sys.exit(subprocess.run([sys.executable, "-m", "pytest", "-q", *slow], check=False).returncode)


if __name__ == "__main__":
    main()
