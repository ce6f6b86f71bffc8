// The Overview page: throughput, lag and background jobs.

import { h, svg } from "../drawing/dom.js";
import { duration, number } from "../drawing/format.js";
import { card, code, failure, soft, table, tile } from "../drawing/widgets.js";

const KEPT_SECONDS = 120;

let readings = [];

export const overview = {
  title: "Overview",
  about: "What is flowing through the topics, and how far behind the workers are.",
  offered: (caller) => !caller.tenants && !caller.embedded,
  follows: true,
  async load({ get, caller }) {
    const reading = await get("overview");
    readings = [
      ...readings.filter(({ at }) => at < reading.at && at > reading.at - KEPT_SECONDS),
      reading,
    ];
    return dashboard((name) => `${caller.prefix}.${name}`);
  },
};

function dashboard(topic) {
  const { status, sent } = readings.at(-1);
  const rates = (count) =>
    readings
      .slice(1)
      .map(
        (reading, n) =>
          Math.max(0, count(reading) - count(readings[n])) / (reading.at - readings[n].at),
      );
  const inputs = status.lag.map((lag) => lag.topic).filter((name) => name !== topic("recalls"));
  const waiting = readings.map((reading) => sum(reading.status.lag.map((lag) => lag.messages)));
  const line = (lag) => [
    code(lag.topic),
    latest(rates((reading) => reading.sent[lag.topic])),
    number(sent[lag.topic]),
    number(lag.messages),
    lag.messages ? (lag.seconds === null ? "unknown" : duration(lag.seconds)) : soft("none"),
  ];
  return [
    status.lost.map((sentence) => failure(sentence)),
    h(
      "div",
      { class: "tiles" },
      trend(
        "Writes a second",
        rates((reading) => sum(inputs.map((name) => reading.sent[name]))),
        "to all the input topics",
      ),
      trend(
        "Requests a second",
        rates((reading) => reading.sent[topic("recalls")] + reading.answered_here),
        "by Kafka, and by HTTP here",
      ),
      trend(
        "Notices a second",
        rates((reading) => reading.sent[topic("reassessments")]),
        `${number(sent[topic("reassessments")])} so far`,
      ),
      trend("Lag", waiting, "messages waiting"),
    ),
    card(
      "Topics",
      table(
        ["Topic", "A second", "Sent so far", "Waiting", "Oldest waiting"],
        status.lag.map(line),
        "figures",
      ),
    ),
    h(
      "div",
      { class: "tiles" },
      tile("Workers", number(status.workers.length), soft([...new Set(status.workers)].join(", "))),
      tile("Jobs due", number(status.work_due), soft("notices and erasures")),
      tile("Jobs for later", number(status.work_later), soft("under way, or a deadline")),
      tile("Dead letters", number(sent[topic("dead-letters")]), soft("refused so far")),
    ),
  ];
}

const sum = (values) => values.reduce((total, value) => total + value, 0);
const latest = (values) => (values.length ? number(Number(values.at(-1).toFixed(1))) : "…");

function trend(title, values, caption) {
  const top = Math.max(1, ...values);
  const points = values.map(
    (value, n) => `${(100 * n) / Math.max(1, values.length - 1)},${29 - (27 * value) / top}`,
  );
  return tile(
    title,
    latest(values),
    soft(caption),
    svg(
      "svg",
      { class: "spark", viewBox: "0 0 100 30", preserveAspectRatio: "none", "aria-hidden": "true" },
      svg("polygon", { points: ["0,30", ...points, "100,30"].join(" ") }),
      svg("polyline", { points: points.join(" ") }),
    ),
  );
}
