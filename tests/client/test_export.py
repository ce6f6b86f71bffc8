"""`export` and `restore`, through the client and the commands."""

import json
from datetime import timedelta

import pytest
from typer.testing import CliRunner

from stilltrue import InvalidMessage, StillTrue
from stilltrue.cli import app


def nested(levels):
    return [nested(levels - 1)] if levels else "deep"


def test_a_tenant_moves_in_with_all_that_it_holds(st, tenant):
    with StillTrue("memory://") as old:
        before = old.tenant(tenant)
        before.remember("Paris", fact="city", at="2025-01-01")
        before.remember("Berlin", fact="city", at="2026-01-01")
        before.remember("x" * 999_750, id="largest")
        before.remember(nested(63), id="deepest")
        secret = before.remember("Secret", fact="diagnosis", at="2026-01-01")
        edition = before.source("diary").publish("1")
        before.conclude("Keep", id="kept", depends_on=[edition.premise()])
        before.ledger.reused("kept")
        before.episodes.keep("Asks twice", id="e", purpose="care", expires_at=timedelta(days=9))
        before.episodes.correct("e", "Asks thrice", grounds="Counted")
        before.forget(fact="diagnosis")
        lines, after = before.export(), st.tenant(tenant)

        assert "Secret" not in json.dumps(lines) and "diagnosis" not in json.dumps(lines)
        assert st.restore(lines) == st.restore(lines) == len(lines)
        assert after.export() == lines
        assert after.facts() == before.facts() and len(after.facts()) == 3
        assert after.history(fact="city") == before.history(fact="city")
        assert after.check("kept").status == "valid"
        assert after.episodes.check("e").corrections == before.episodes.check("e").corrections != []
        assert after.ledger.stats().total.reuses == 1
        assert after.backfill([secret]) == 0 and after.get("diagnosis") is None


def test_a_backup_does_not_bring_back_a_tenant_that_was_erased_since():
    with StillTrue("memory://") as st:
        alice = st.tenant("alice")
        alice.remember("Berlin", fact="city")
        backup = alice.export()
        alice.forget()
        st.restore(backup)
        assert (alice.facts(), st.tenants()) == ([], [])


def test_under_another_fact_key_records_regroup_and_what_ended_stays_ended():
    with StillTrue("memory://") as old, StillTrue("memory://", fact_key="topic") as new:
        alice = old.tenant("alice")
        for fact, topic in [("a", "home"), ("b", "home"), ("c", "work"), ("d", "health")]:
            alice.remember(fact, fact=fact, metadata={"topic": topic})
        alice.delete(fact="c")
        alice.forget(fact="d")
        new.restore(alice.export())
        assert [record["content"] for record in new.tenant("alice").facts()] == ["b"]


def test_a_restore_for_one_tenant_refuses_the_lines_of_another():
    with StillTrue("memory://") as old, StillTrue("memory://") as new:
        old.tenant("bob").remember("Bob's")
        with pytest.raises(InvalidMessage, match=r"Line 1 .* of the tenant 'bob', not 'alice'"):
            new.restore(old.tenant("bob").export(), tenant="alice")
        assert new.tenants() == []


def test_the_commands_move_everything_from_one_file_to_another(tmp_path):
    old, new, backup = f"sqlite:///{tmp_path}/a.db", f"sqlite:///{tmp_path}/b.db", tmp_path / "all"

    def run(address, *arguments, code=0):
        result = CliRunner().invoke(app, [*map(str, arguments), "--address", address])
        assert result.exit_code == code, result.output
        return result.stdout

    with StillTrue(old) as st:
        st.source("manual").publish("7")
        for name in ("alice", "bob"):
            st.tenant(name).remember(f"{name} is on Pro", fact="plan")
        st.tenant("bob").forget()
    run(old, "export", "--all", "-o", backup)
    assert backup.stat().st_mode & 0o777 == 0o600
    # A number that no float holds, and a line that is damaged.
    text = backup.read_text().replace('"alice is on Pro"', "0.10000000000000000000001")
    backup.write_text(text + '{"op":"restore","tena\n')

    assert "Restored 4 lines, refused 1." in run(new, "import", backup, code=1)
    assert run(new, "export", "--all") == text
    assert run(new, "tenants") == "alice\n"
    assert run(new, "sources", "manual", "-t", "alice") == "7\n"
    assert "manual" in run(new, "sources", "-t", "alice")
    assert run(old, "get", "plan", "-t", "alice") == "alice is on Pro\n"
    assert "alice is on Pro" in run(old, "facts", "pl", "-t", "alice")
    run(old, "get", "plan", "-t", "bob", code=1)
    run(old, "export", "-t", "nobody", "-o", tmp_path / "none", code=1)
    assert not (tmp_path / "none").exists()
