// A tenant's Home page: its current facts, answers, sources and episodes, filtered together.

import { factOf } from "../data/facts.js";
import { search } from "../data/paging.js";
import { badge, card, code, date, note, prose, row, soft, table } from "../drawing/widgets.js";
import { answersTable } from "../parts/answers.js";
import { linkTo } from "../parts/links.js";
import { dateOf, factLink } from "../parts/records.js";
import { filterForm, rowsIn } from "../parts/rows.js";

const ROWS_AT_FIRST = 15;

export const home = {
  title: "Home",
  about: "What is true now, and what was concluded from it.",
  ofTenant: true,
  isList: true,
  controls: ({ query }) => filterForm("Filter", query, "Any word, name or id"),
  async load({ ask, query, caller, preview }) {
    const { filter = "" } = query;
    const lists = listsFor(caller.fact_key).map((list) => ({
      ...list,
      rows: rowsIn(query, list.key, ROWS_AT_FIRST),
      found: [],
    }));
    const draw = () =>
      lists.map((list) => section(list, filter.trim() ? "None matches." : "None."));
    preview(draw);
    await Promise.all(
      lists.map(async (list) => {
        list.found = await search(
          ask,
          list,
          filter,
          list.rows.wanted,
          (found) => (list.found = found),
        );
        list.isRead = true;
      }),
    );
    return draw();
  },
};

const section = ({ title, found, rows, draw, isRead }, ifEmpty) =>
  card(
    title,
    found.length > 0 && rows.draw(found, draw),
    !isRead ? note("Searching…") : !found.length && note(ifEmpty),
  );

const listsFor = (factKey) => [
  {
    title: "Current facts",
    request: { op: "facts" },
    key: "records",
    takesPrefix: !Array.isArray(factKey),
    textsOf: (record) => [factOf(record, factKey), record.content, record.id],
    draw: (records) =>
      table(
        ["Fact", "Content", "Written", "Record"],
        records.map((record) => fact(record, factKey)),
      ),
  },
  {
    title: "Answers",
    request: { op: "list" },
    key: "connections",
    textsOf: ({ id, status, connection }) => [
      id,
      status,
      connection?.receiving_use,
      connection?.contribution,
    ],
    draw: answersTable,
  },
  {
    title: "Sources",
    request: { op: "sources" },
    key: "sources",
    textsOf: ({ id, kind, version }) => [id, kind, version],
    draw: (sources) => table(["Source", "Edition", "Changed", "Kind"], sources.map(source)),
  },
  {
    title: "Episodes",
    request: { op: "episodes" },
    key: "episodes",
    textsOf: ({ id, episode }) => [
      id,
      episode?.observation,
      episode?.interpretation,
      episode?.open_questions,
    ],
    draw: (episodes) =>
      table(["Episode", "Observation", "Written", "Status"], episodes.map(episode)),
  },
];

const fact = (record, factKey) => [
  row(factLink(record, factKey) ?? soft("none")),
  record.content != null && prose(record.content),
  dateOf(record),
  linkTo("record", record.id),
];

const source = ({ kind, id, version, changed_at, shared }) => [
  linkTo(kind, id),
  version === null ? badge("withdrawn") : code(version),
  date(changed_at),
  shared ? `shared ${kind}` : kind,
];

function episode({ id, status, episode: stored, matches = [] }) {
  const match = ({ change }) =>
    row(soft("may bear on it:"), linkTo(change.kind, change.id), code(change.version));
  return [
    code(id),
    stored && [
      prose(stored.observation ?? stored.source_ref),
      stored.open_questions?.map((question) => prose(question, "soft")),
    ],
    stored && dateOf(stored),
    [badge(status), matches.map(match)],
  ];
}
