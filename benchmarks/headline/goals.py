"""The figures that stilltrue must reach, those that it aims at, and whether it did."""

from typing import NamedTuple

from ..report import figure, table, yes_or_no


class Goal(NamedTuple):
    """A ratio with two bounds. It is better when higher if the aim is above what it must reach."""

    what: str
    measured: float | None  # None where a run that it needs was left out or failed
    must_reach: float
    aim: float


def ratio(dividend, divisor):
    """Return the quotient, or None if either figure is missing."""
    return dividend / divisor if dividend and divisor else None


def goals_table(goals):
    """Return the table that judges each goal."""
    return table(("measure", "measured", "must reach", "met", "aim", "met"), map(_row, goals))


def _row(goal):
    higher_is_better = goal.aim > goal.must_reach
    cells = [goal.what, "not measured" if goal.measured is None else figure(goal.measured)]
    for bound in goal.must_reach, goal.aim:
        cells.append(f"{'at least' if higher_is_better else 'at most'} {bound:g}")
        if goal.measured is None:
            cells.append("")
        else:
            met = goal.measured >= bound if higher_is_better else goal.measured <= bound
            cells.append(yes_or_no(met))
    return cells
