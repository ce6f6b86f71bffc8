import io
import json

import pytest

from stilltrue import InvalidMessage
from stilltrue.cli import files
from tests.shared import shared_file

ROWS = [{"id": 1, "content": "Zoë\u2028[,]"}, {"id": 10**25, "content": "b"}]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


@pytest.mark.parametrize(
    ("saved", "starts"),
    [
        (LINES.encode(), [1, 2]),
        (LINES.rstrip().encode("utf-8-sig"), [1, 2]),
        (LINES.replace("\n", "\r\n").encode("utf-16"), [1, 2]),
        (LINES.replace("\n", "\r").encode(), [1, 2]),
        (("\n \n" + LINES.replace("\n", "\n\n")).encode(), [3, 5]),
        (json.dumps(ROWS).encode(), [1, 1]),
        (json.dumps(ROWS, indent=2).encode("utf-8-sig"), [2, 6]),
        ("\n".join(json.dumps(row, indent=2) for row in ROWS).encode(), [1, 5]),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(saved, starts):
    entries = list(files.entries(io.BytesIO(saved)))
    assert [(line, files.decode(entry)) for line, entry in entries] == list(
        zip(starts, ROWS, strict=True)
    )


def test_an_array_far_larger_than_one_read_keeps_its_rows_and_lines():
    rows = [{"id": n, "content": "x" * 9_000} for n in range(2_000)]
    entries = files.entries(io.BytesIO(json.dumps(rows, indent=0).encode()))
    assert [(line, files.decode(entry)["id"]) for line, entry in entries] == [
        (2 + 4 * n, n) for n in range(2_000)
    ]


@pytest.mark.parametrize(
    ("saved", "cause"),
    [(b'[\n{"id":1},\n{"id" 2}]', "line 3: Not valid"), (b'[{"id":1},\n', "ends before")],
)
def test_a_broken_array_stops_at_its_line(saved, cause):
    with pytest.raises(InvalidMessage, match=cause):
        list(files.entries(io.BytesIO(saved)))


async def test_bad_rows_are_named_by_line_and_the_rest_are_stored(cli, deployment, tenant):
    rows = [
        b'{"id":"m","content":"first"}',
        b"id,content",
        b'{"id":"m","updated_at":"01/02/2026"}',
        b'{"id":"m","content":"Zo\xeb"}',
        b'{"id":"m","tenant":"someone else"}',
        b'{"id":"m","content":"%b"}' % (b"x" * 9_000_000),
        b'{"id":"m","content":"last"}',
    ]
    code, output, errors = await deployment.run(
        "import", "--tenant", tenant, "--json", stdin=b"\n".join(rows)
    )
    report = json.loads(output)
    causes = ["not valid JSON", "ambiguous", "not UTF-8", "--tenant", "limit"]
    assert (code, report["stored"], report["undated"]) == (1, 2, 2)
    assert [refusal["line"] for refusal in report["refused"]] == [2, 3, 4, 5, 6]
    assert all(cause in line for cause, line in zip(causes, errors.splitlines(), strict=True))
    assert [v["content"] for v in await cli("history", "--id", "m", "--json")] == ["last", "first"]


async def test_a_files_own_field_names_are_mapped_and_a_second_import_adds_nothing(cli):
    fields = {"fact": "key", "time": "ts", "content": "value", "deleted": "deleted"}
    options = [word for ours, theirs in fields.items() for word in (f"--{ours}-field", theirs)]
    path = shared_file("data/congress/revisions.jsonl")
    for _ in range(2):
        assert await cli("import", path, *options) == "Stored 18,761, refused 0.\n"

    rows = [json.loads(line) for line in path.read_bytes().splitlines()]
    final = json.loads(shared_file("data/congress/expected-final.json").read_bytes())
    for fact in ("seat/rep/AK/0", "person/A000022/name"):
        versions = await cli("history", "--fact", fact, "--json")
        assert len(versions) == sum(row["key"] == fact and "value" in row for row in rows)
        assert next(
            (v["content"] for v in versions if v["standing"] == "current"), None
        ) == final.get(fact)


async def test_a_misspelt_field_name_is_refused_not_ignored(deployment, tenant):
    code, _, errors = await deployment.run(
        "import", "-t", tenant, "--fact-field", "topc", stdin=b'{"id":1,"topic":"a"}'
    )
    assert (code, errors) == (1, "line 1: `topc` is missing.\n")
