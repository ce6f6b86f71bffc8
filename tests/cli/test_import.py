"""`stilltrue import`: file formats, field names, and rows that would be misread."""

import io
import json

import pytest

from stilltrue import InvalidMessage, StillTrue
from stilltrue.cli.input import files
from stilltrue.cli.input.importer import Importer
from stilltrue.cli.input.mapping import RowMapper
from stilltrue.cli.input.tables import Columns
from stilltrue.client.adapters.fields import Fields
from stilltrue_resolver import FactKey
from tests.support.data import shared_file

ROWS = [{"id": 1, "content": "Zoë\u2028[,]"}, {"id": 10**25, "content": "b"}]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def rows_of(saved):
    return files.InputFile(io.BytesIO(saved)).rows(Columns())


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
    assert [(row.line, row.read()) for row in rows_of(saved)] == list(
        zip(starts, ROWS, strict=True)
    )


def test_an_array_far_larger_than_one_read_keeps_its_rows_and_lines():
    rows = [{"id": n, "content": "x" * 9_000} for n in range(2_000)]
    entries = rows_of(json.dumps(rows, indent=0).encode())
    assert [(row.line, row.read()["id"]) for row in entries] == [
        (2 + 4 * n, n) for n in range(2_000)
    ]


@pytest.mark.parametrize(
    ("saved", "cause"),
    [(b'[\n{"id":1},\n{"id" 2}]', "line 3: Not valid"), (b'[{"id":1},\n', "ends before")],
)
def test_a_broken_array_stops_at_its_line(saved, cause):
    with pytest.raises(InvalidMessage, match=cause):
        list(rows_of(saved))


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
    options = [word for flag, column in fields.items() for word in (f"--{flag}-field", column)]
    path = shared_file("data/congress/revisions.jsonl")
    for _ in range(2):
        assert await cli("import", path, *options, "--only-mapped") == (
            "Stored 18,761, refused 0.\nLeft out: commit. Keep a column with --data-field.\n"
        )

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


@pytest.mark.parametrize(
    "saved", [b"id,content\n1,a\n", "id;text\r\n".encode("utf-16"), b"PK\x03\x04\x14\x00\x06\x00"]
)
def test_commands_that_read_json_refuse_a_table(saved):
    with pytest.raises(InvalidMessage, match="looks like a table"):
        list(files.objects(io.BytesIO(saved)))


@pytest.fixture
def run_import(capfd):
    """Imports rows for alice in this process, and gives the report and the tenant."""
    with StillTrue("memory://", embedding_model="off") as st:

        def run(*rows, data_fields=(), **fields):
            fact_key, named = st.session.parser.fact_key, Fields(id="", **fields)
            mapper = RowMapper(
                fact_key=fact_key, tenant="alice", fields=named, data_fields=list(data_fields)
            )
            importer = Importer(st.session, mapper, as_json=True)
            importer.store(rows_of("\n".join(map(json.dumps, rows)).encode()))
            return json.loads(capfd.readouterr().out), st.tenant("alice")

        yield run


@pytest.mark.parametrize(
    "dated",
    [{"at": "2025-06-01"}, {"created_at": "2025-06-01"}, {"metadata": {"updated_at": 1748736000}}],
)
def test_a_rows_fact_and_date_count_wherever_they_stand(run_import, dated):
    old = {"id": "old", "content": "Paris", "fact_id": "city", "updated_at": "2025-01-01"}
    report, alice = run_import({"content": "Berlin", "fact_id": "city"} | dated, old)
    assert (report["stored"], report["undated"]) == (2, 0)
    answers = [alice.current([old], as_of=day) for day in ("2025-05-31", "2025-06-01")]
    assert [record["content"] for (record,) in answers] == ["Paris", "Berlin"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"id": 1, "createdAt": "2025-01-01"}, "--time-field"),
        ({"op": "delete", "id": 1, "ts": "2025-01-01"}, "--time-field"),
        ({"id": 1, "valid_to": "2025-01-01"}, "--valid-until-field"),
        ({"id": 1, "effective_from": "2025-01-01"}, "--valid-from-field"),
        ({"id": 1, "deleted": True}, "--deleted-field"),
        ({"id": 1, "updated_at": "2999-01-01"}, "valid_from"),
        ({"op": "erase", "everything": True, "at": "2999-01-01"}, "minutes ahead"),
        ({"id": 1, "updated_at": 46328}, "`updated_at`"),
        ({"memories": [{"id": 1}]}, "no record"),
    ],
)
def test_a_row_that_would_be_misread_is_refused(run_import, row, cause):
    report, _ = run_import(row)
    assert (report["stored"], cause in report["refused"][0]["error"]) == (0, True)


def test_a_field_can_be_declared_to_be_data(run_import):
    report, alice = run_import(
        {"id": 1, "date": "2030-01-01", "at": "home"}, data_fields=["date", "at"]
    )
    assert (report["undated"], alice.history(id=1)[0]["at"]) == (1, "home")


def test_a_files_own_columns_say_when_a_row_is_true(run_import):
    def row(city, start, end):
        return {"content": city, "fact_id": "city", "ts": "2026-01-01", "a": start, "z": end}

    rows = row("Paris", "2020-01-01", "2021-01-01"), row("Rome", "2999-01-01", None)
    _, alice = run_import(*rows, updated_at="ts", valid_from="a", valid_until="z")
    versions = [(v["content"], v["standing"]) for v in alice.history(fact="city")]
    assert versions == [("Rome", "scheduled"), ("Paris", "expired")]


def test_the_files_own_erase_is_reported_for_the_rows_after_it(run_import):
    old = {"id": 1, "updated_at": "2025-01-01"}
    report, _ = run_import(old, {"op": "erase", "everything": True}, old | {"id": 2}, {"id": 3})
    assert (report["stored"], report["erased"]) == (3, [3])


async def test_rows_that_an_erase_covers_are_counted_and_named(cli):
    await cli("forget", "--fact", "city")
    facts = ["city", "city", "job", "city"]
    rows = [{"id": n, "fact_id": fact, "at": "2025-01-01"} for n, fact in enumerate(facts)]
    output = await cli("import", stdin="\n".join(map(json.dumps, rows)).encode())
    assert output.startswith("Stored 1, refused 0.\n3 more")
    assert output.endswith("Their lines: 1-2, 4.\n")


async def test_a_row_that_lacks_its_erased_fact_is_not_stored(cli):
    row = {"id": "m", "content": "Lives in Paris", "at": "2025-01-01"}
    await cli("import", stdin=json.dumps(row | {"fact_id": "city"}).encode())
    await cli("forget", "--fact", "city")
    output = await cli("import", stdin=json.dumps(row | {"at": "2025-02-01"}).encode())
    assert output.startswith("Stored 0, refused 0.\n1 more")
    assert "Paris" not in await cli("history", "--id", "m")


@pytest.mark.parametrize(
    ("data_fields", "valid_until"), [([], "2025-06-01"), (["/metadata/valid_until"], None)]
)
def test_a_deadline_in_the_metadata_counts_unless_it_is_only_data(data_fields, valid_until):
    mapper = RowMapper(
        fact_key=FactKey("fact_id"), tenant="t", fields=Fields(id=""), data_fields=data_fields
    )
    (write,), _ = mapper.to_writes({"id": 1, "metadata": {"valid_until": "2025-06-01"}})
    assert write.get("valid_until") == valid_until
