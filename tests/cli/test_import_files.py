"""`stilltrue import` on files as people have them: tables, workbooks and other programs' dumps."""

import io
import json
from datetime import datetime

import openpyxl
import pytest
from typer.testing import CliRunner

from stilltrue.cli import app

CSV = (
    "user,plan,city,email,changed\n"
    '007,pro,"Zürich, CH",a@example.com,2026-01-05T09:30:00\n'
    "8,free,Köln,b@example.com,2026-02-13\n"
)
WIDE = "--tenant-field", "user", "--fact-columns", "plan,city", "--time-field", "changed"
FACTS = [
    ("007", "plan", "pro", "2026-01-05T09:30:00Z"),
    ("007", "city", "Zürich, CH", "2026-01-05T09:30:00Z"),
    ("8", "plan", "free", "2026-02-13T00:00:00Z"),
    ("8", "city", "Köln", "2026-02-13T00:00:00Z"),
]
SHEET = [
    ["User", "Plan", "City", "Email", "Changed"],
    [7, "pro", "Zürich, CH", "#N/A", datetime(2026, 1, 5, 9, 30)],
    [8.0, "free", " Köln ", None, datetime(2026, 2, 13)],
]


@pytest.fixture
def dry_run(tmp_path):
    """Gives the writes that a file would make, and all else that was printed."""

    def run(saved, *options, fails=False):
        (path := tmp_path / "file").write_bytes(saved.encode() if isinstance(saved, str) else saved)
        result = CliRunner().invoke(app, ["import", str(path), "--dry-run", *options])
        assert isinstance(result.exception, SystemExit) if fails else result.exit_code == 0
        lines = result.output.splitlines()
        writes = [json.loads(line) for line in lines if line.startswith("{")]
        return writes, "\n".join(line for line in lines if not line.startswith("{"))

    return run


def facts(writes):
    return [(w["tenant"], w["metadata"]["fact_id"], w["content"], w["updated_at"]) for w in writes]


def workbook(**sheets):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet for cell in row if cell.value == 7):
            cell.number_format = "000"
    book.save(saved)
    return saved.getvalue()


def separated(separator):
    return CSV.replace(",", separator).replace(f"{separator} CH", ", CH")


@pytest.mark.parametrize(
    "saved",
    [
        CSV,
        CSV.encode("utf-8-sig"),
        CSV.replace("\n", "\r"),
        CSV.replace("\n", ",\r\n"),
        CSV.replace("ü", "u\u0308"),
        "sep=;\n" + separated(";"),
        separated("\t").encode("utf-16"),
        separated(", "),
        "Plan\nExported by,someone\n\n" + CSV.replace("user,plan", "User , PLAN"),
        CSV.replace("\n", "\n \n,,,,\n"),
        CSV.replace("\n8", "\nuser,plan,city,email,changed\n8"),
        workbook(Data=SHEET),
        workbook(Notes=[["Plan"]], Data=[["Customers"], [], *([None, *row] for row in SHEET)]),
    ],
    ids=range(13),
)
def test_a_table_gives_the_same_facts_however_it_was_saved(dry_run, saved):
    writes, said = dry_run(saved, *WIDE)
    assert facts(writes) == FACTS
    assert "example.com" not in str(writes)
    assert "left out: email" in said.lower()


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('9,"pro,Rome,,2026-01-01', "A quote is not closed"),
        ("9,pro,Rome, IT,,2026-01-01", "The row has 6 cells"),
        ("9,pro", "The row has 2 cells"),
        (",pro,Rome,,2026-01-01", "`user` is empty"),
        ("9,pro,Rome,,", "`changed` is empty"),
        ("9,pro,Rome,,01/02/2026", "`changed` is ambiguous"),
        ("9,pro,Rome,,2999-01-01", "`changed` is 2999"),
        ("9,#REF!,Rome,,2026-01-01", "`plan` holds the spreadsheet error"),
        ("1.23E+15,pro,Rome,,2026-01-01", "`user` is 1.23E+15"),
        ("9,pro,K\udcf6ln,,2026-01-01", "`city` is not UTF-8"),
        ("Total,2,,,", "The row looks like a total"),
    ],
)
def test_a_bad_row_is_named_with_its_column_and_costs_no_other(dry_run, row, cause):
    saved = CSV.replace("\n", f"\n{row}\n", 1).encode(errors="surrogateescape")
    writes, said = dry_run(saved, *WIDE, fails=True)
    assert (facts(writes), f"line 2: {cause}" in said) == (FACTS, True)


def test_a_date_that_does_not_fit_the_given_format_is_not_called_ambiguous(dry_run):
    saved = CSV.replace("\n", "\n9,pro,Rome,,31/02/2026\n", 1)
    _, said = dry_run(saved, *WIDE, "--time-format", "%d/%m/%Y", fails=True)
    assert "line 2: `changed` is '31/02/2026', which does not fit --time-format" in said


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ("", "no rows"),
        ("[]", "no rows"),
        ('{"results": []}', "no rows"),
        (CSV.splitlines()[0], "no rows"),
        (CSV.replace("city", "town"), "no column `city`. Its header seems to be: user, plan, town"),
        (CSV.replace("email", "Plan"), "2 columns named `plan`"),
        (workbook(May=SHEET, June=SHEET), "May, June all fit"),
        (workbook(Data=SHEET)[:900], "not a whole xlsx"),
        (b"\xd0\xcf\x11\xe0", "Save it as plain xlsx"),
    ],
    ids=range(9),
)
def test_a_file_that_cannot_be_used_says_why(dry_run, saved, cause):
    writes, said = dry_run(saved, *WIDE, fails=True)
    assert (writes, cause in said) == ([], True)


def test_options_settle_the_sheet_and_the_encoding(dry_run):
    assert facts(dry_run(workbook(A=SHEET[:2], B=SHEET), *WIDE, "--sheet", "B")[0]) == FACTS
    assert facts(dry_run(CSV.encode("cp1252"), *WIDE, "--encoding", "cp1252")[0]) == FACTS


def test_a_format_and_a_zone_settle_dates(dry_run):
    dates = "01/02/2026 09:00", "2026-07-01 09:00", "2026-07-01T09:00:00Z", "26/10/2025 02:30"
    options = "-t", "a", "--time-format", "%d/%m/%Y %H:%M", "--time-zone", "Europe/Paris"
    saved = "Content,Updated At\n" + "".join(f"x,{date}\n" for date in dates)
    writes, said = dry_run(saved, *options, fails=True)
    utc = ["2026-02-01T08:00:00Z", "2026-07-01T07:00:00Z", "2026-07-01T09:00:00Z"]
    assert ([write["updated_at"] for write in writes], "had twice" in said) == (utc, True)


def test_only_the_columns_asked_for_are_kept(dry_run):
    options = "-t", "a", "--content-field", "text", "--data-field", "lang"
    day = "2026-01-01T00:00:00Z"
    row = {"id": "1", "text": "Hi", "lang": "en", "password": "x", "updated_at": day}
    record = {"tenant": "a", "id": "1", "content": "Hi", "updated_at": day}
    mapped = [record | {"metadata": {"lang": "en"}}]
    assert dry_run(",".join(row) + "\n" + ",".join(row.values()), *options)[0] == mapped
    assert dry_run(json.dumps(row), *options, "--only-mapped")[0] == mapped
    writes, said = dry_run(json.dumps(row), *options)
    assert writes == [record | {"lang": "en", "password": "x"}]
    assert "stored too: password." in said


def test_wide_rows_of_one_tenant_need_a_column_that_tells_them_apart(dry_run):
    saved, options = "sku,price,size\nA,1,\nB,2,L\n", ("-t", "a", "--fact-columns", "price,size")
    assert "Rows 2 and 3 state the same facts" in dry_run(saved, *options)[1]
    writes, said = dry_run(saved, *options, "--fact-field", "sku")
    assert [fact[1:3] for fact in facts(writes)] == [
        ("A/price", "1"),
        ("B/price", "2"),
        ("B/size", "L"),
    ]
    assert "warning" not in said
    writes, _ = dry_run(saved, *options, "--fact-field", "sku", "--fact-key", "of,what")
    assert writes[0]["metadata"] == {"of": "A", "what": "price"}


def test_facts_that_differ_only_in_case_or_spaces_are_named(dry_run):
    rows = [{"content": "x", "fact_id": fact} for fact in ("plan", "Plan ", "city", "plan")]
    writes, said = dry_run(json.dumps(rows), "-t", "a")
    assert (len(writes), said.count("warning"), "'plan' and 'Plan '" in said) == (4, 1, True)


@pytest.mark.parametrize(
    ("value", "effect"),
    [
        ("TRUE", {"op": "delete", "at": "2026-01-01T00:00:00Z"}),
        ("2026-03-01 10:00", {"op": "delete", "at": "2026-03-01T10:00:00Z"}),
        ("2025-12-31", {"op": "delete", "at": "2026-01-01T00:00:00Z"}),
        ("2999-01-01", {"op": None, "valid_until": "2999-01-01T00:00:00Z"}),
        *[(no, {"op": None, "valid_until": None}) for no in ("", "f", "NULL", "0000-00-00")],
    ],
)
def test_a_soft_delete_is_a_boolean_or_a_time(dry_run, value, effect):
    saved = f"id,content,updated_at,deleted_at\n1,x,2026-01-01,{value}\n"
    (write,), _ = dry_run(saved, "-t", "a", "--deleted-field", "deleted_at")
    assert {field: write.get(field) for field in effect} == effect
    if effect["op"]:
        assert "--deleted-field" in dry_run(saved, "-t", "a", fails=True)[1]


def test_a_deleted_wide_row_ends_each_of_its_facts(dry_run):
    saved = "user,plan,city,changed,gone\n7,pro,,2026-01-01,yes\n"
    writes, _ = dry_run(saved, *WIDE, "--deleted-field", "gone")
    assert [(w["op"], w["fact_id"]) for w in writes] == [("delete", "plan"), ("delete", "city")]


@pytest.mark.parametrize(
    "options", [(), ("--content-field", "memory", "--time-field", "updated_at")]
)
@pytest.mark.parametrize(("indent", "size"), [(None, 1), (2, 1), (None, 500_000)])
def test_a_saved_mem0_response_gives_each_memory(dry_run, indent, size, options):
    memory = {"memory": "x" * size, "hash": "", "user_id": "ann", "created_at": "2026-01-01"}
    dates = [None, "2026-02-01", None] * (1 if size == 1 else 9)
    results = [
        memory | {"id": n, "metadata": None, "updated_at": date} for n, date in enumerate(dates)
    ]
    response = json.dumps({"count": 3, "results": results, "relations": [{}]}, indent=indent)
    writes, _ = dry_run(response, *options)
    assert [
        (w["tenant"], len(w["content"]), (w.get("updated_at") or w["created_at"])[:10])
        for w in writes
    ] == [("ann", size, date or "2026-01-01") for date in dates]


def test_a_row_with_results_of_its_own_is_one_record(dry_run):
    (write,), _ = dry_run('{"results": [{"id": 2}], "id": 1}', "-t", "a")
    assert (write["id"], write["results"]) == (1, [{"id": 2}])


def test_a_comment_above_an_array_is_named_and_costs_no_row(dry_run):
    saved = "// saved by hand\n" + json.dumps([{"id": 1}, {"id": 2}], indent=1)
    writes, said = dry_run(saved, "-t", "a", fails=True)
    assert ([write["id"] for write in writes], "line 1: A comment" in said) == ([1, 2], True)


def test_an_empty_file_of_episodes_is_no_success(tmp_path):
    (path := tmp_path / "episodes.jsonl").touch()
    result = CliRunner().invoke(app, ["episodes", "import", str(path), "-t", "a"])
    assert (result.exit_code, "no rows" in result.stderr) == (1, True)


def test_a_json_rows_dates_that_do_not_count_stay_as_they_are(dry_run):
    row = {"id": 1, "updated_at": "2026-01-01", "created_at": "5/1/2024", "valid_until": None}
    assert dry_run(json.dumps(row), "-t", "a")[0] == [row | {"tenant": "a"}]
