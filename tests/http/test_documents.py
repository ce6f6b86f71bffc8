"""The schemas say what the readers do, and the API does what its document says."""

import asyncio
import json
import os
import re
import sys
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from stilltrue.http import shapes
from stilltrue.http.spec import asyncapi, openapi, schemas
from stilltrue.kafka import topics
from stilltrue.settings import Settings
from stilltrue_resolver.errors import Refused
from stilltrue_resolver.messages import requests
from stilltrue_resolver.values.times import FOREVER
from tests.http.api import ADMIN, DAY, recall, record
from tests.support.data import cases
from tests.test_docs import blocks

PARSER = Settings().parser()
VALIDATORS = {topic: Draft202012Validator(schemas.topic_schema(topic)) for topic in schemas.TOPICS}


def is_read(topic, message):
    body = json.dumps(message).encode()
    try:
        if topic == "recalls":
            return bool(requests.read(PARSER, body))
        return bool(PARSER.readers[topic](body, FOREVER // 2, 0))
    except Refused:
        return False


def test_every_topic_is_described():
    assert schemas.INPUTS.keys() == {*PARSER.readers, "recalls"}
    assert asyncapi.document()["channels"].keys() == set(topics.ALL)


@pytest.mark.parametrize(
    "path", ["/openapi.json", "/asyncapi.json", *(f"/schemas/{t}.json" for t in schemas.TOPICS)]
)
async def test_a_document_is_served_and_its_references_lead_somewhere(served, path):
    document = (await served.guarded.get(path)).body
    references = set(re.findall(r'"\$ref": "#/(.*?)"', json.dumps(document)))
    assert references
    for reference in references:
        target = document
        for step in reference.split("/"):
            target = target[step]


@pytest.mark.parametrize("topic", schemas.TOPICS)
def test_a_schema_is_one(topic):
    Draft202012Validator.check_schema(schemas.topic_schema(topic))


def test_a_schema_takes_all_that_a_reader_takes():
    worked = [case.values[0] for case in cases() if case.values[0]]
    sent = [(sending["topic"], sending["body"]) for case in worked for sending in case["messages"]]
    sent += [("recalls", case["request"]) for case in worked]
    for topic, text in blocks("docs/reference/messages.md", "json"):
        sent += [(topic, json.loads(m)) for m in text.splitlines() if topic in schemas.INPUTS]
    for topic, message in sent:
        if is_read(topic, message):
            VALIDATORS[topic].validate(message)


@pytest.mark.parametrize("op", ["delete", "erase"])
def test_the_schema_of_a_sources_tombstone_requires_what_its_reader_requires(op):
    whole = {"op": op, "tenant": "*", "kind": "source", "id": "manual", "at": DAY}
    assert is_read("changes", whole) and VALIDATORS["changes"].is_valid(whole)
    for field in whole:
        less = {name: value for name, value in whole.items() if name != field}
        assert not is_read("changes", less) and not VALIDATORS["changes"].is_valid(less), field


@pytest.mark.parametrize("topic", schemas.INPUTS)
def test_a_schema_requires_what_a_reader_requires(topic):
    whole = openapi.EXAMPLES[topic] | {"tenant": "t", "request_id": "r"}
    assert is_read(topic, whole)
    for field in whole.keys() - {"observation"}:  # or a `source_ref`, which is left to the reader
        less = {name: value for name, value in whole.items() if name != field}
        assert VALIDATORS[topic].is_valid(less) == is_read(topic, less), field


async def test_results_and_notices_have_their_shapes(api, tenant):
    def assert_is(shape, value):
        defs = schemas.SchemaSet("#/$defs/")
        Draft202012Validator(defs.of(shape) | {"$defs": defs.named}).validate(value)

    await api.send("writes", record(tenant))
    async with api.notices(tenant=tenant) as next_notice:
        await api.reopen(tenant, "c")
        VALIDATORS["reassessments"].validate((await next_notice())[1])
    change = {"kind": "source", "id": "broken", "version": 1}
    mend = change | {"tenant": tenant, "changed_at": "2026-07-01", "summary": "Duplicates go"}
    question = {"op": "question", "id": "q", "version": 1, "text": "Twice?", "updated_at": DAY}
    question |= {"tenant": tenant, "needs": ["observation"], "derived_from": []}
    await api.send("episodes", [openapi.EXAMPLES["episodes"] | {"tenant": tenant}, question])
    await api.send("changes", mend)
    examples = {
        "recall": [recall(tenant, "m1")],
        "history": [{"id": "m1"}],
        "check": [{"connection_ids": ["c"]}, {"episode_ids": ["e1"]}],
        "impact": [{"topic": "changes", "message": mend | {"version": 3}}],
        "erased": [{"messages": [{"kind": "record", "id": "m1"}]}],
        "matches": [{"connection_ids": ["c"]}],
        "sample": [{"change": change}],
        "test_question": [{"question_id": "q"}],
        "get": [{"fact_id": "city"}],
        "editions": [{"id": "broken"}],
        "tenants": [{"tenant": "*", "prefix": tenant}],
    }
    for op, kinds in shapes.RESULTS.items():
        for shape, request in zip(kinds, examples.get(op, [{}]), strict=True):
            assert_is(shape, await api.send("recalls", {"op": op, "tenant": tenant} | request))
    erase = {"op": "erase", "tenant": tenant, "id": "m1", "at": DAY, "request_id": "r"}
    assert_is(shapes.Accepted, await api.send("writes", erase))


async def test_schemathesis_finds_nothing(served, tmp_path):
    """The stream never ends, and the readers have rules that no schema can state."""
    process = await asyncio.create_subprocess_exec(
        Path(sys.executable).with_name("schemathesis"),
        *("run", f"{served.guarded.url}/openapi.json", "--seed=1", "--no-color"),
        f"--header=Authorization: Bearer {ADMIN}",
        f"--max-examples={15 * int(os.environ.get('SEEDS', '1'))}",
        "--phases=examples,fuzzing",
        "--exclude-path=/v1/notices",
        "--exclude-checks=positive_data_acceptance",
        "--suppress-health-check=all",
        "--request-timeout=60",
        cwd=tmp_path,
        stdout=asyncio.subprocess.PIPE,
    )
    report, _ = await process.communicate()
    assert process.returncode == 0, report.decode()
