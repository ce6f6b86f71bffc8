"""A load of unique values, and the check of every answer and last notice against the model."""

import asyncio
import json
import random
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from operator import itemgetter

from tests.faults.episodes import EpisodeHistory
from tests.model import Model, generate
from tests.model.compare import assert_matches
from tests.model.values import name
from tests.support.messages import change, connection, on_connection, on_source, recall, record
from tests.support.notices import assert_last_notices_are_true, check_all
from tests.support.waiting import until

FIRST = 1_700_000_000  # seconds; dates only need to grow
LONG_TIMEOUT = {"timeout_ms": 600_000}


@dataclass
class Report:
    wrong_answers: list = field(default_factory=list)
    unanswered: list = field(default_factory=list)
    untrue_last_notices: list = field(default_factory=list)
    unexpected_dead_letters: list = field(default_factory=list)
    missing_dead_letters: list = field(default_factory=list)

    @property
    def problems(self):
        return {kind: problems for kind, problems in vars(self).items() if problems}


def numbered(tenant, number):
    return record(f"m{number}", FIRST + number, number, "count", tenant=tenant)


class Load:
    """Runs for the length of an `async with` block, whatever happens to the servers."""

    def __init__(self, cluster, seed=0, counters=4, pause=0.1):
        self.cluster, self.pause = cluster, pause
        self.rng = random.Random(f"load {seed}")
        self.counts = {f"counter-{n}": 0 for n in range(counters)}  # the last number written
        self.models = defaultdict(Model)  # by tenant
        self.episodes = []
        self.last_statuses = {}  # that the notices must give, by tenant without a model
        self.checks = {}  # by request id
        self.bad = set()
        self._numbers = count()
        self._running = True
        self._last = {}  # each counter's latest request

    async def __aenter__(self):
        steps = [(self._count, tenant) for tenant in self.counts]
        steps += [
            (self._flip, "flipper-1"),
            (self._flip, "flipper-2"),
            (self._send_history,),
            (self._send_episodes,),
            (self._send_invalid,),
        ]
        self._tasks = [asyncio.create_task(self._repeat(*step)) for step in steps]
        return self

    async def __aexit__(self, failed, *_):
        self._running = False
        for task in self._tasks if failed else ():
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=bool(failed))

    async def progress(self, times=1):
        """Wait until each counter has had an answer to a request sent after this call."""
        for _ in range(times):
            await self._progress()

    async def _progress(self):
        before = dict(self._last)
        await until(lambda: all(self._last.get(t) != before.get(t) for t in self.counts), 170)
        request_ids = list(self._last.values())
        await until(lambda: all(self.cluster.results[id_] for id_ in request_ids), 170)

    async def report(self):
        await self.cluster.quiet()
        now = time.time_ns() // 1000
        await asyncio.gather(*(self._audit(tenant) for tenant in self.counts))
        truths = {tenant: check_all(model, tenant, now) for tenant, model in self.models.items()}
        await asyncio.gather(*(self._recheck(*item) for item in truths.items()))
        await asyncio.gather(*(self.ask(e.request, e.assert_matches) for e in self.episodes))
        with suppress(TimeoutError):
            await until(lambda: all(self.cluster.results[id_] for id_ in self.checks), 120)
        report = Report()
        for request_id, check in self.checks.items():
            results = self.cluster.results[request_id]
            if not any(result["status"] == "ok" for result in results):
                report.unanswered.append((request_id, results))
            for result in (result for result in results if result["status"] == "ok"):
                report.wrong_answers += _failure(check, result)
        notices = self._notices()
        for tenant, truth in truths.items():
            report.untrue_last_notices += _failure(_last_are_true, notices[tenant], truth)
        for history in self.episodes:
            report.untrue_last_notices += _failure(history.assert_notices, notices[history.tenant])
        for tenant, statuses in self.last_statuses.items():
            report.untrue_last_notices += _failure(_last_say, notices[tenant], statuses)
        dead_letters = {letter.value for letter in self.cluster.seen["dead-letters"]}
        report.unexpected_dead_letters = list(dead_letters - self.bad)
        report.missing_dead_letters = list(self.bad - dead_letters)
        return report

    def reused_sequences(self):
        """How often two different notices of a connection had one `sequence`."""
        sent = {
            (n["tenant"], name(n["connection_id"]), n["sequence"], n["notice_id"])
            for notices in self._notices().values()
            for n in notices
            if "sequence" in n  # a match has none
        }
        return len(sent) - len({notice[:3] for notice in sent})

    # The load

    async def _repeat(self, step, *args):
        while self._running:
            await step(*args)
            await asyncio.sleep(self.pause)

    async def _count(self, tenant):
        """A write, then a recall that must see it."""
        number = self.counts[tenant] + 1
        await self.cluster.deliver("writes", numbered(tenant, number))
        self.counts[tenant] = number

        def fresh(result):
            assert result["memories"][0]["content"] >= number, f"stale: {number} {result}"

        self._last[tenant] = await self.ask(recall(numbered(tenant, 0), tenant=tenant), fresh)

    async def _flip(self, tenant):
        """Breaks and mends the same few connections, so that their sequences run high."""
        if tenant not in self.models:
            for n in range(6):
                premise = on_source("s", "ab"[n % 2]) if n < 4 else on_connection(n - 4, 1)
                await self._put(tenant, "connections", connection(n, 1, premise))
        at = FIRST + next(self._numbers)
        await self._put(tenant, "changes", change("s", self.rng.choice("ab"), at))
        await asyncio.sleep(2 * self.pause)

    async def _send_history(self):
        """A new tenant's whole history, out of order, then requests about it."""
        tenant = f"story-{next(self._numbers)}"
        history = generate.history(self.rng, tenant, 30)
        for _, body, _ in history:
            if body["tenant"] == "*":  # every tenant would match it: tenants² work at each replay
                body.pop("summary", None)
        shuffled = self.rng.sample(history, len(history))
        if self.rng.random() < 0.5:  # as replays, which keep the history's own times
            for message in history:
                self.models[tenant].add(*message)
            await self.cluster.replay(shuffled)
        else:
            for topic, body, _ in shuffled:
                await self._put(tenant, topic, body)
        now = time.time_ns() // 1000
        requests = []
        for request in generate.requests(self.rng, tenant, history, 5):
            expected = self.models[tenant].answer(request, now)
            del expected["request_id"]
            if expected["status"] == "ok":
                requests.append(self.ask(request, lambda got, e=expected: assert_matches(got, e)))
        await asyncio.gather(*requests)
        await asyncio.sleep(10 * self.pause)

    async def _send_episodes(self):
        """A new tenant's episodes and the changes that bear on them, out of order."""
        history = EpisodeHistory(self.rng, f"episodes-{next(self._numbers)}")
        for topic, body in history.messages:
            await self.cluster.deliver(topic, {"tenant": history.tenant} | body)
        self.episodes.append(history)
        await self.ask(history.request, history.assert_statuses)
        await asyncio.sleep(10 * self.pause)

    async def _send_invalid(self):
        message = f"not JSON {next(self._numbers)}".encode()
        self.bad.add(message)
        await self.cluster.deliver("writes", message)
        await asyncio.sleep(5 * self.pause)

    async def _put(self, tenant, topic, body):
        """One at a time, so a copy that Kafka stored and never acknowledged changes no order."""
        body = {"tenant": tenant} | body
        self.models[tenant].add(topic, body, await self.cluster.send_in_turn(topic, body))

    async def ask(self, request, check, topic="recalls"):
        """Does not wait for the result, so the load goes on through an outage."""
        request_id = f"load-{next(self._numbers)}"
        self.checks[request_id] = check
        options = LONG_TIMEOUT if topic == "recalls" else {}
        await self.cluster.deliver(topic, request | options | {"request_id": request_id})
        return request_id

    # The check

    async def _audit(self, tenant):
        """Every number that was written is in Redis."""

        def all_there(result):
            assert result["untracked"] == [], f"lost: {tenant} {result['untracked']}"

        numbers = range(1, self.counts[tenant] + 1)
        for first in range(0, len(numbers), 500):
            ids = [{"id": f"m{number}"} for number in numbers[first : first + 500]]
            await self.ask(recall(*ids, tenant=tenant), all_there)

    async def _recheck(self, tenant, truth):
        request = {"op": "check", "tenant": tenant, "connection_ids": [c["id"] for c in truth]}
        await self.ask(request, lambda got: assert_matches(got, {"connections": truth}))

    def _notices(self):
        by_tenant = defaultdict(list)
        for notice in (
            json.loads(sent.value) for sent in self.cluster.seen["reassessments"] if sent.key
        ):
            by_tenant[notice["tenant"]].append(notice)
        return by_tenant


def _last_are_true(notices, truth):
    """Of each connection's notices with its highest sequence, there is one, and it is true."""
    highest = defaultdict(int)
    for notice in notices:
        id_ = name(notice["connection_id"])
        highest[id_] = max(highest[id_], notice["sequence"])
    last = [n for n in notices if n["sequence"] == highest[name(n["connection_id"])]]
    assert_last_notices_are_true(last, truth)


def _last_say(notices, statuses):
    last = {n["connection_id"]: n["status"] for n in sorted(notices, key=itemgetter("sequence"))}
    assert last == statuses, f"{last} in place of {statuses}"


def _failure(check, *args):
    try:
        check(*args)
    except AssertionError as failure:
        return [str(failure)[:1_000]]
    return []
