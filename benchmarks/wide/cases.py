"""The cases. To add one, write a function of a tenant's name and a size, and mark it `@case`."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ..workload import change, connection, date, edition, hit, recall, record

REQUESTS = 1_000
LATER = 10_000_000  # seconds: after every record's date


@dataclass
class Plan:
    """The messages that one case sends at one size, and how its results are checked."""

    kind: str  # names the method of each way in
    bodies: list[dict]  # the contract's messages
    setup: dict[str, list[dict]] = field(default_factory=dict)  # by topic, sent off the clock
    units: int = 1  # in each message
    notices: int = 0  # the clock runs until so many were sent
    keyed: bool = True
    topics_only: bool = False
    right: Callable[[dict], bool] | None = None  # checks each result
    then: "Plan | None" = None  # requests that show, off the clock, that the work was done


@dataclass
class Case:
    """A named way to make plans. `of` is what its size counts, and `per` is the unit of cost."""

    name: str
    plan: Callable[[str, int], Plan]
    size: int  # the smaller one
    of: str
    per: str


CASES = {}


def case(size, of, per="message"):
    """Return a decorator that adds a function to `CASES`."""

    def add(plan):
        name = plan.__name__.replace("_", "-")
        CASES[name] = Case(name, plan, size, of, per)
        return plan

    return add


def facts(tenant, n, **options):
    return [record(tenant, f"m{k}", f"f{k}", k, **options) for k in range(n)]


def versions(tenant, n):
    return [record(tenant, f"m{k}", "f", k) for k in range(n)]


def recalls(hits, expected, setup=(), count=1, **options):
    """Return a plan that sends the same recall `count` times."""
    request = recall(hits[0]["tenant"], "r", list(map(hit, hits)), **options)
    ids = [write["id"] for write in expected]

    def right(result):
        returned = [memory["id"] for memory in result["memories"]]
        return returned == ids and not result.get("untracked")

    return Plan("recall", [request] * count, {"writes": setup}, right=right)


def puts(writes, stale=-1, **options):
    return Plan("put", writes, then=recalls([writes[stale]], writes[-1:]), **options)


def chain(tenant, n):
    premise = {"kind": "connection", "version": date(0)}
    links = [connection(tenant, f"c{k}", premise | {"id": f"c{k - 1}"}) for k in range(1, n)]
    return [connection(tenant, "c0", edition("manual", 1)), *links]


def dependants(tenant, n):
    return [connection(tenant, f"c{k}", edition("manual", 1)) for k in range(n)]


def announced(tenant, connections=()):
    return {"changes": [change(tenant, "manual", 1)], "connections": connections}


def checks(tenant, numbers, status="valid", **options):
    bodies = [{"op": "check", "tenant": tenant, "connection_ids": [f"c{k}"]} for k in numbers]
    return Plan("check", bodies, right=lambda r: r["connections"][0]["status"] == status, **options)


def tombstones(op, tenant, n, targets, **options):
    bodies = [{"op": op, "tenant": tenant, "at": date(LATER), **target} for target in targets]
    writes = facts(tenant, n)
    return Plan(op, bodies, {"writes": writes}, then=recalls(writes[-1:], []), **options)


@case(3_000, "writes")
def one_tenant(t, n):
    return puts(facts(t, n))


@case(3_000, "tenants")
def many_tenants(t, n):
    return puts([record(f"{t}-{k}", "m", "f", k) for k in range(n)])


def _over_tenants(t, n):
    return [record(f"{t}-{k % 1_000}", f"m{k}", f"f{k // 3_000}", k) for k in range(n)]


@case(3_000, "writes")
def keyed(t, n):
    return puts(_over_tenants(t, n))


@case(3_000, "writes")
def unkeyed(t, n):
    return puts(_over_tenants(t, n), keyed=False, topics_only=True)


@case(3_000, "writes")
def rewrites(t, n):
    first = facts(t, n)
    return puts([write | {"updated_at": date(LATER)} for write in first], setup={"writes": first})


@case(3_000, "writes")
def records_of_100_bytes(t, n):
    return puts(facts(t, n, size=100))


@case(30, "writes")
def records_of_100_kb(t, n):
    return puts(facts(t, n, size=100_000))


@case(3_000, "versions")
def long_fact(t, n):
    return puts(versions(t, n), stale=0)


@case(3_000, "versions")
def long_fact_recall(t, n):
    writes = versions(t, n)
    return recalls(writes[:1], writes[-1:], writes, REQUESTS)


@case(3_000, "versions")
def long_fact_as_of(t, n):
    writes = versions(t, n)
    return recalls(writes[:1], [writes[n // 2]], writes, REQUESTS, as_of=date(n // 2))


@case(3_000, "versions")
def long_fact_history(t, n):
    page = {"op": "history", "tenant": t, "fact_id": "f", "limit": 10}

    def right(result):
        return result["versions"][0]["id"] == f"m{n - 1}"

    return Plan("history", [page] * REQUESTS, {"writes": versions(t, n)}, right=right)


@case(3_000, "facts")
def one_candidate(t, n):
    writes = facts(t, n)
    return recalls(writes[:1], writes[:1], writes, REQUESTS)


def _ten(t, n, **resolver):
    writes = facts(t, n)
    later = [record(t, f"later{k}", f"f{k}", LATER) for k in range(7)]
    options = {"current_fact_resolver": resolver}
    plan = recalls(writes[:10], later + writes[7:10], writes + later, 5 * REQUESTS, **options)
    plan.topics_only = True
    return plan


@case(3_000, "facts")
def ten_candidates(t, n):
    return _ten(t, n)


@case(3_000, "facts")
def ten_with_premises(t, n):
    return _ten(t, n, include_premises=True)


@case(3_000, "facts")
def ten_with_chain(t, n):
    return _ten(t, n, include_supersession_chain=True)


@case(100, "candidates", per="candidate")
def many_candidates(t, n):
    writes = facts(t, n)
    plan = recalls(writes, writes, writes, 30)
    plan.units = n
    return plan


@case(10_000, "bytes", per="KB")
def large_recall(t, n):
    writes = [record(t, "old", "f", 0, n), record(t, "new", "f", 1, n)]
    plan = recalls(writes[:1], writes[1:], writes, 100)
    plan.units = n / 1_000
    return plan


@case(2_000, "deletes")
def deletes(t, n):
    return tombstones("delete", t, n, ({"id": f"m{k}"} for k in range(n)))


@case(1_000, "connections")
def connections(t, n):
    return Plan("connect", dependants(t, n), announced(t), then=checks(t, [n - 1]))


@case(1_000, "connections")
def check(t, n):
    return checks(t, (k % n for k in range(REQUESTS)), setup=announced(t, dependants(t, n)))


@case(100, "links")
def chain_store(t, n):
    return Plan("connect", chain(t, n), announced(t), then=checks(t, [n - 1]))


@case(100, "links", per="link")
def chain_check(t, n):
    return checks(t, [n - 1] * 3, setup=announced(t, chain(t, n)), units=n)


@case(100, "links", per="link")
def chain_reopen(t, n):
    setup, then = announced(t, chain(t, n)), checks(t, [n - 1], "reopened")
    return Plan("change", [change(t, "manual", 2)], setup, units=n, notices=n, then=then)


@case(30, "erases")
def erase_records(t, n):
    return tombstones("erase", t, n, ({"id": f"m{k}"} for k in range(n)))


@case(1_000, "records", per="record")
def erase_tenant(t, n):
    return tombstones("erase", t, n, [{"everything": True}], units=n)


@case(1, "starts", per="start")
def start_up(t, n):
    return Plan("start", [{"tenant": t}] * n)
