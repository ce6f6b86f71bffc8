"""Fetches when it is polled, in place of aiokafka's fetching ahead.

What was fetched ahead is one batch old by the time that it is polled. A strong request would wait
for that batch to be applied, and then for the next. aiokafka still finds each first position.
"""

import asyncio
import random
from collections import defaultdict
from typing import Any

from aiokafka import TopicPartition, errors
from aiokafka.consumer import fetcher

from ..connection import ignore_failure
from .fetch import Fetched, fetch
from .record_parser import Unread

POLL_BYTES = 8_000_000  # decompressed; a poll returns no further record once it has this much

_RETRY_SECONDS = 0.1


class Fetcher(fetcher.Fetcher):  # type: ignore[misc]
    """Has at most one request out to each broker, and sends none while records are unread."""

    @classmethod
    def convert(cls, original: Any) -> None:
        """Make one of aiokafka's fetchers one of these. aiokafka has no option for its class."""
        original.__class__ = cls
        cls._prepare(original)

    def _prepare(self) -> None:
        self._unread: dict[TopicPartition, Unread] = {}
        self._fetches: dict[int, asyncio.Task[None]] = {}  # by broker
        self._client.cluster.add_listener(lambda _: self._wake())  # a leader may now be known

    async def fetched_records(
        self, partitions: object, timeout: float, max_records: int
    ) -> dict[TopicPartition, list[Any]]:
        """Return the next records. If only a transaction's marker came, return none at once."""
        has_time = True

        def time_out() -> None:
            nonlocal has_time
            has_time = False
            self._wake()

        timer = asyncio.get_running_loop().call_later(timeout, time_out)
        try:
            while True:
                if self._subscriptions.reassignment_in_progress:
                    await self._subscriptions.wait_for_assignment()
                if self._records:  # which holds only errors
                    self._notify(self._wait_consume_future)
                    self._records.pop(next(iter(self._records))).check_raise()
                if self._unread or self._closed or not has_time:
                    return self._take(max_records)
                self._start_fetches()
                await self._create_fetch_waiter()
        finally:
            timer.cancel()

    def seek_to(self, partition: TopicPartition, offset: int) -> None:
        """Move to this offset. The topic may have been recreated, so drop what was fetched."""
        super().seek_to(partition, offset)
        self._unread.pop(partition, None)
        self._wake()

    async def close(self) -> None:
        """Stop fetching."""
        for task in self._fetches.values():
            task.cancel()
        await super().close()

    def _get_actions_per_node(self, assignment: Any) -> Any:
        """Leave aiokafka's background task all its work but the fetches."""
        _, *others = super()._get_actions_per_node(assignment)
        return [], *others

    async def _update_fetch_positions(self, *args: Any) -> bool:
        """Find the positions, and wake a poll so that it fetches from them."""
        await super()._update_fetch_positions(*args)
        return True

    def _wake(self) -> None:
        for waiter in self._fetch_waiters:
            self._notify(waiter)

    def _states(self) -> dict[TopicPartition, Any]:
        """Return the state of each partition that may be read now."""
        subscription = self._subscriptions.subscription
        assignment = subscription and subscription.assignment
        states = assignment._tp_state if assignment else {}
        return {p: s for p, s in states.items() if s.has_valid_position and not s.paused}

    def _take(self, limit: int) -> dict[TopicPartition, list[Any]]:
        states, taken, moves, room = self._states(), {}, [], POLL_BYTES
        for partition in list(self._unread):
            unread, state = self._unread.pop(partition), states.get(partition)
            if state and state.position == unread.position:
                records, size = unread.take(limit, room)
                limit, room = limit - len(records), room - size
                moves.append((state, unread.position))
                if records:
                    taken[partition] = records
                if limit <= 0 or room <= 0:
                    self._unread[partition] = unread
                    break
        for state, position in moves:  # last, since a corrupt batch raises and nothing is returned
            state.consumed_to(position)
        return taken

    def _start_fetches(self) -> None:
        for node in [node for node, task in self._fetches.items() if task.done()]:
            self._fetches.pop(node).result()
        states = list(self._states().items())
        first = random.randrange(len(states) or 1)  # any but the first may be left out for its size
        leader_of = self._client.cluster.leader_for_partition
        by_leader: dict[int, dict[TopicPartition, int]] = defaultdict(dict)
        for partition, state in states[first:] + states[:first]:
            by_leader[leader_of(partition)][partition] = state.position
        for node in by_leader.keys() - self._fetches.keys() - {None, -1}:
            task = self._fetches[node] = asyncio.create_task(self._fetch(node, by_leader[node]))
            task.add_done_callback(ignore_failure)  # the next poll raises it

    async def _fetch(self, node: int, offsets: dict[TopicPartition, int]) -> None:
        try:
            wait_ms = self._fetch_max_wait_ms
            reply = await fetch(self._client, node, offsets, wait_ms, committed=True)
        except errors.KafkaError:
            await asyncio.sleep(_RETRY_SECONDS)
        else:
            states = self._states() if reply else {}
            for fetched in reply:
                state = states.get(fetched.partition)
                if state and state.position == offsets[fetched.partition]:
                    self._accept(fetched, state)
        finally:
            self._wake()

    def _accept(self, fetched: Fetched, state: Any) -> None:
        partition, error = fetched.partition, errors.for_code(fetched.error_code)
        if error is errors.NoError:
            self._unread[partition] = Unread(fetched, state.position)
        elif error is errors.TopicAuthorizationFailedError:
            self._fail(partition, error(partition.topic))
        elif error is not errors.OffsetOutOfRangeError:
            self._client.force_metadata_update()
        elif self._default_reset_strategy == fetcher.OffsetResetStrategy.NONE:
            self._fail(partition, error({partition: state.position}))
        else:
            state.await_reset(self._default_reset_strategy)
            self._notify(self._wait_consume_future)

    def _fail(self, partition: TopicPartition, error: Exception) -> None:
        self._records[partition] = fetcher.FetchError(error=error, backoff=0)
