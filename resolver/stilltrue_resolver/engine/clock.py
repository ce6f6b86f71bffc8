import time
from collections.abc import Callable
from typing import TypeAlias

from ..rules.times import EPOCH, MILLISECOND, Instant

Clock: TypeAlias = Callable[[], Instant]


def wall_clock() -> Instant:
    return EPOCH + time.time_ns() // 1_000


def from_ms(epoch_ms: int) -> Instant:
    return EPOCH + epoch_ms * MILLISECOND


def floor_ms(instant: Instant) -> int:
    return (instant - EPOCH) // MILLISECOND


def ceil_ms(instant: Instant) -> int:
    return floor_ms(instant + MILLISECOND - 1)
