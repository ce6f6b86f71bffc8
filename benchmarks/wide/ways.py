"""The ways in. To add one, subclass `Way` and list it in `WAYS`.

A way has a method for each kind of plan that it can carry. The method takes one call's messages,
and returns the result if they have one.
"""

import asyncio
import os
import sys
from contextlib import suppress
from itertools import groupby

import msgspec
import orjson

from stilltrue import AsyncStillTrue, StillTrue

from ..bench import PATIENCE, require
from ..wire import message

# The topic of each kind that changes state. The rest are requests.
TOPICS = {"put": "writes", "delete": "writes", "erase": "writes"}
TOPICS |= {"connect": "connections", "change": "changes"}
_BULK = 1_000  # puts or connections of one tenant in a call


class Way:
    name: str
    most_calls: int  # on the clock. Earlier messages are sent through the topics, off it

    def __init__(self, run):
        self.run = run

    async def open(self):
        """Off the clock."""

    async def close(self):
        """Off the clock."""

    def carries(self, plan):
        return not plan.topics_only and hasattr(self, plan.kind)

    def calls(self, plan):
        """The plan's messages, grouped as a user of this way would."""
        if plan.kind not in ("put", "connect"):
            return [[body] for body in plan.bodies]
        runs = [list(some) for _, some in groupby(plan.bodies, lambda body: body["tenant"])]
        return [some[n : n + _BULK] for some in runs for n in range(0, len(some), _BULK)]

    async def perform(self, plan, calls):
        return [await getattr(self, plan.kind)(*call) for call in calls]


class Topics(Way):
    name, most_calls = "topics", 1

    def carries(self, plan):
        return plan.kind != "start"

    def calls(self, plan):
        return [plan.bodies]

    async def perform(self, plan, calls):
        wire, (bodies,) = self.run.wire, calls
        topic = TOPICS.get(plan.kind, "recalls")
        if topic != "recalls" and plan.kind != "erase":
            await wire.send(topic, [message(body, plan.keyed) for body in bodies])
            return []
        starts, results = await wire.ends("results"), []
        awaited = {f"r{sum(starts)}-{n}": body for n, body in enumerate(bodies)}
        await wire.send(topic, [message(b | {"request_id": id}) for id, b in awaited.items()])
        while awaited:  # a receipt may have several pages, and may come twice
            ends = await self.run.output("results", starts, len(awaited))
            async for result in wire.read("results", starts, ends):
                require(result["status"] == "ok", f"An error came back: {result}")
                if not result.get("more") and awaited.pop(result["request_id"], None):
                    results.append(result)
            starts = ends
        return results


class Client(Way):
    """Both clients have these methods: one returns what the other awaits."""

    def put(self, *bodies):
        return self._tenant(bodies[0]).remember_all(bodies)

    def connect(self, *bodies):
        return self._tenant(bodies[0]).conclude_all(bodies)

    def delete(self, body):
        return self._tenant(body).delete(body["id"], at=body["at"])

    def erase(self, body):
        return self._tenant(body).forget(**{"id": body["id"]} if "id" in body else {})

    def change(self, body):
        source = self._tenant(body).source(body["id"])
        return source.publish(body["version"], at=body["changed_at"])

    def recall(self, body):
        return self._tenant(body).recall(body["candidates"], as_of=body.get("as_of"))

    def history(self, body):
        return self._tenant(body).history(fact=body["fact_id"], limit=body["limit"])

    def check(self, body):
        return self._tenant(body).check_all(body["connection_ids"])

    def _tenant(self, body):
        return self.st.tenant(body["tenant"])

    def _connect(self, client):
        self.st = client(self._address(), prefix=self.run.settings.prefix, timeout=PATIENCE)
        return self.st.tenant("warm-up").current(["m"])

    def _address(self):
        return self.run.settings.kafka


class AsyncClient(Client):
    name, most_calls = "async client", 1_000
    _AT_ONCE = 50

    async def open(self):
        await self._connect(AsyncStillTrue)

    async def close(self):
        await self.st.close()

    async def perform(self, plan, calls):
        results, method = [], getattr(self, plan.kind)
        for n in range(0, len(calls), self._AT_ONCE):
            results += await asyncio.gather(*(method(*c) for c in calls[n : n + self._AT_ONCE]))
        return [as_result(plan, result) for result in results]


class Http(AsyncClient):
    """The async client, at a worker's URL."""

    name = "HTTP"

    def _address(self):
        return f"http://{self.run.http}"


class SyncClient(Client):
    name, most_calls = "sync client", 100

    async def open(self):
        await asyncio.to_thread(self._connect, StillTrue)

    async def close(self):
        await asyncio.to_thread(self.st.close)

    async def perform(self, plan, calls):
        method = getattr(self, plan.kind)
        results = await asyncio.to_thread(lambda: [method(*call) for call in calls])
        return [as_result(plan, result) for result in results]


class CommandLine(Way):
    name, most_calls = "CLI", 1

    def calls(self, plan):
        return [plan.bodies] if plan.kind == "put" else super().calls(plan)

    async def start(self, body):
        await self._run("--version")

    async def put(self, *bodies):
        await self._run("import", rows=bodies)

    async def delete(self, body):
        await self._run("delete", *_flags(body, "tenant", "id", "at"))

    async def erase(self, body):
        target = _flags(body, "id") or ["--everything"]
        await self._run("forget", "--wait", "--json", *_flags(body, "tenant"), *target)

    async def change(self, body):
        flags = _flags(body | {"at": body["changed_at"]}, "tenant", "version", "at")
        await self._run("publish", body["id"], *flags)

    async def recall(self, body):
        flags = "--hits=-", *_flags(body, "tenant", "as_of")
        return await self._json("recall", *flags, rows=body["candidates"])

    async def history(self, body):
        flags = f"--fact={body['fact_id']}", *_flags(body, "tenant", "limit")
        return {"versions": await self._json("history", *flags)}

    async def check(self, body):
        flags = *body["connection_ids"], *_flags(body, "tenant")
        return {"connections": await self._json("check", *flags)}

    async def _json(self, *arguments, rows=()):
        return orjson.loads(await self._run(*arguments, "--json", rows=rows))

    async def _run(self, *arguments, rows=()):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-m", "stilltrue", *arguments, env=os.environ | self.run.env, **pipes
        )
        try:
            output, errors = await process.communicate(b"\n".join(map(orjson.dumps, rows)))
        finally:
            with suppress(ProcessLookupError):
                process.kill()
        require(not process.returncode, f"`stilltrue {arguments[0]}` failed: {errors.decode()}")
        return output


def as_result(plan, returned):
    """What a client returned, under the contract's name for it."""
    if plan.right is None:
        return None
    name = {"history": "versions", "check": "connections"}.get(plan.kind)
    return msgspec.to_builtins({name: returned} if name else returned)


def _flags(body, *names):
    return [f"--{name.replace('_', '-')}={body[name]}" for name in names if name in body]


WAYS = {
    "topics": Topics,
    "async": AsyncClient,
    "sync": SyncClient,
    "http": Http,
    "cli": CommandLine,
}
