"""A worker's last sight of the stored offsets. A commit from an outdated sight is refused."""

from collections.abc import Collection

from ..store.base import SHARDS, Commit, Offsets, Store


class Fence:
    def __init__(self, seen: list[Offsets]) -> None:
        self._seen = seen

    @classmethod
    async def read(cls, store: Store) -> "Fence":
        found = await store.read({shard: [] for shard in range(SHARDS)}, offsets=True)
        return cls([found[shard].offsets for shard in range(SHARDS)])

    def lowest(self, partition: str) -> int:
        """Where to resume. Shards that are further on see repeats, which change nothing."""
        return min(seen.get(partition, 0) for seen in self._seen)

    def highest(self, partition: str) -> int:
        return max(seen.get(partition, 0) for seen in self._seen)

    def shards_that_include(self, horizon: Offsets) -> list[int]:
        return [shard for shard, seen in enumerate(self._seen) if includes(seen, horizon)]

    def is_behind(self, earlier: "Fence") -> bool:
        return not all(map(includes, self._seen, earlier._seen))

    def resets(self, partition: str, to: int, valid: range) -> dict[int, Commit]:
        """Commits that move each shard whose offset is not valid, even backwards."""
        return {
            shard: Commit([], {partition: (seen.get(partition), to)})
            for shard, seen in enumerate(self._seen)
            if seen.get(partition, 0) not in valid
        }

    def agrees_with(self, other: "Fence", partitions: Collection[str]) -> bool:
        return all(
            mine.get(partition) == theirs.get(partition)
            for mine, theirs in zip(self._seen, other._seen, strict=True)
            for partition in partitions
        )

    def moves(self, shard: int, positions: Offsets) -> dict[str, tuple[int | None, int]]:
        seen = self._seen[shard]
        return {p: (seen.get(p), max(to, seen.get(p, 0))) for p, to in positions.items()}

    def moved(self, shard: int, positions: Offsets) -> None:
        self._seen[shard] |= {p: to for p, (_, to) in self.moves(shard, positions).items()}


def includes(offsets: Offsets, horizon: Offsets) -> bool:
    return all(offsets.get(partition, 0) >= end for partition, end in horizon.items())
