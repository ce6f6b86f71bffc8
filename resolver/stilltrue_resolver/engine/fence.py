"""Moves the stored offsets, provided that they are still what this worker last saw.

This fences off a worker that has lost a partition without knowing it: its commits are refused.
"""

import asyncio
from collections.abc import Collection, Iterable

from ..errors import Fenced
from ..store.protocol import SHARDS, Commit, Offsets, Store


class Fence:
    """Each shard's offsets, as this worker last read or moved them."""

    def __init__(self, offsets: list[Offsets]) -> None:
        self.offsets = offsets  # by shard
        self.last_moves: dict[int, Move] = {}  # by shard

    @classmethod
    async def read(cls, store: Store) -> "Fence":
        """Read every shard's offsets."""
        results = await store.read({shard: [] for shard in range(SHARDS)}, offsets=True)
        return cls([results[shard].offsets for shard in range(SHARDS)])

    def lowest(self, partition: str) -> int:
        """Return the offset to resume from. Shards that are further on see harmless repeats."""
        return min(offsets.get(partition, 0) for offsets in self.offsets)

    def highest(self, partition: str) -> int:
        """Return the offset of the shard that is furthest on."""
        return max(offsets.get(partition, 0) for offsets in self.offsets)

    def shards_that_include(self, end_offsets: Offsets) -> list[int]:
        """Return the shards that have applied the input up to these offsets."""
        return [shard for shard in range(SHARDS) if includes(self.offsets[shard], end_offsets)]

    def is_behind(self, earlier: "Fence") -> bool:
        """Return whether any offset has gone backwards, which shows that the store was rewound."""
        return not all(map(includes, self.offsets, earlier.offsets))

    def resets(self, partition: str, to: int, valid: range) -> dict[int, Commit]:
        """Return commits that move each offset outside `valid` to `to`, even backwards."""
        return {
            shard: Commit([], {partition: (offsets.get(partition), to)})
            for shard, offsets in enumerate(self.offsets)
            if offsets.get(partition, 0) not in valid
        }

    def agrees_with(self, other: "Fence", partitions: Collection[str]) -> bool:
        """Return whether both have the same offsets for these partitions in every shard."""
        return all(
            mine.get(partition) == theirs.get(partition)
            for mine, theirs in zip(self.offsets, other.offsets, strict=True)
            for partition in partitions
        )


class Move:
    """Advances some shards' offsets to the end of one batch.

    Entering it waits for the earlier moves of those shards, so batches commit in order.
    """

    def __init__(self, fence: Fence, positions: Offsets, shards: Iterable[int]) -> None:
        self._fence = fence
        self._to = positions
        self._new: dict[int, Offsets] = {}  # by shard, as last put into its commit
        self.shards = set(shards)  # those that have yet to move
        self._earlier = {fence.last_moves[n] for n in self.shards & fence.last_moves.keys()}
        self._ended = asyncio.Event()
        fence.last_moves |= dict.fromkeys(self.shards, self)

    async def __aenter__(self) -> None:
        while self._earlier:
            earlier = self._earlier.pop()
            await earlier._ended.wait()
            if earlier.shards:  # it failed, so moving on would skip its messages
                self._ended.set()
                raise Fenced

    async def __aexit__(self, *_: object) -> None:
        self._ended.set()

    def commits(self) -> dict[int, Commit]:
        """Return a commit, as yet without groups, for each shard that has yet to move."""
        commits: dict[int, Commit] = {}
        last: Offsets | None = None
        for shard in self.shards:
            if (offsets := self._fence.offsets[shard]) != last:  # they are nearly always alike
                last, new = offsets, {p: max(to, offsets.get(p, 0)) for p, to in self._to.items()}
                expected_and_new = {p: (offsets.get(p), to) for p, to in new.items()}
            commits[shard], self._new[shard] = Commit([], expected_and_new), new
        return commits

    def done(self, shard: int) -> None:
        """Record that a shard's offsets have moved."""
        self.shards.remove(shard)
        self._fence.offsets[shard] |= self._new[shard]


def includes(offsets: Offsets, end_offsets: Offsets) -> bool:
    """Return whether `offsets` have reached `end_offsets` in every partition."""
    return all(offsets.get(partition, 0) >= end for partition, end in end_offsets.items())
