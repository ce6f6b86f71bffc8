// Loads what a connection rests on. What is broken comes first, so that no limit hides it.

import { text } from "../drawing/format.js";

const STATES = ["changed", "unproven", "holding"];
const MAX_NODES = 40; // in the graph
const MAX_FOLLOWED = 2000; // connections, on the way to what broke
const CHECKS_AT_ONCE = 200;

/** Returns a checked connection's premises, each with its `state`, the broken ones first. */
export const premisesOf = (checked) =>
  STATES.flatMap((state) => checked[state].map((premise) => ({ ...premise, state })));

const isConnection = (premise) => premise.kind === "connection";
const isInDoubt = (premise) => premise.state !== "holding";
const keyOf = ({ kind, id, part, version }) =>
  text([kind, text(id), ...(kind === "connection" ? [] : [part, version])]);

/**
 * Returns the checked `root`, the `causes` of its status, and the `nodes` and `edges` of its graph.
 * `isWhole` is false if the graph leaves premises out, and `isTraced` if the causes may be short.
 */
export async function loadUpstream(ask, id) {
  const checks = new Map();
  await check(ask, checks, [id]);
  const root = checks.get(id);
  if (!root)
    throw new Error(
      "This connection and its premises are too large for one result. Its timeline has its text.",
    );
  const isTraced = await traceDoubts(ask, checks, root);
  const causes = [...checks.values()]
    .filter((checked) => checked === root || checked?.status === "reopened")
    .flatMap(causesIn);
  return { root, causes, isTraced, ...(await buildGraph(ask, checks, root)) };
}

const causesIn = (checked) =>
  premisesOf(checked)
    .filter((premise) => premise.state === "changed" && premise.reason !== "connection_reopened")
    .map((premise) => ({ premise, of: checked.id }));

/** Adds connections to `checks`, in smaller parts if need be. One that is too large is null. */
async function check(ask, checks, ids) {
  const missing = [...new Set(ids.map(text))].filter((id) => !checks.has(id));
  for (let size = CHECKS_AT_ONCE; missing.length;) {
    const connection_ids = missing.slice(0, size);
    try {
      const { connections } = await ask({ op: "check", connection_ids });
      connections.forEach((checked) => checks.set(missing.shift(), checked));
    } catch (error) {
      if (error.code !== "too_large") throw error;
      if (connection_ids.length === 1) checks.set(missing.shift(), null);
      else size = Math.ceil(connection_ids.length / 4);
    }
  }
}

/** Follows broken and unproven premises upstream. Returns whether it reached the end of each. */
async function traceDoubts(ask, checks, root) {
  for (let level = [root]; level.length;) {
    const ids = level
      .flatMap(premisesOf)
      .filter(isInDoubt)
      .filter(isConnection)
      .map((premise) => text(premise.id));
    const unseen = [...new Set(ids)].filter((id) => !checks.has(id));
    const room = MAX_FOLLOWED - checks.size;
    await check(ask, checks, unseen.slice(0, room));
    if (unseen.length > room) return false;
    level = unseen.map((id) => checks.get(id)).filter(Boolean);
  }
  return ![...checks.values()].includes(null);
}

/** Fills the graph depth first along what is in doubt, and then breadth first with the rest. */
async function buildGraph(ask, checks, root) {
  const nodes = new Map();
  const checkedAt = ({ premise }) => (isConnection(premise) ? checks.get(text(premise.id)) : null);
  const premisesAt = (node) => (checkedAt(node) ? premisesOf(checkedAt(node)) : []);
  const add = (premise, parent) => {
    if (nodes.has(keyOf(premise)) || nodes.size === MAX_NODES) return [];
    const node = { premise, parent, depth: parent ? parent.depth + 1 : 0 };
    nodes.set(keyOf(premise), node);
    return [node];
  };
  const descend = (node) =>
    premisesAt(node)
      .filter(isInDoubt)
      .forEach((premise) => add(premise, node).forEach(descend));
  add({ kind: "connection", id: root.id }).forEach(descend);
  for (let level = [...nodes.values()]; level.length;) {
    level = level.flatMap((node) => premisesAt(node).flatMap((premise) => add(premise, node)));
    await check(
      ask,
      checks,
      level
        .map((node) => node.premise)
        .filter(isConnection)
        .map((premise) => premise.id),
    );
  }
  for (const node of nodes.values()) node.checked = checkedAt(node);
  const links = [...nodes.values()].flatMap((to) =>
    premisesAt(to).map((premise) => ({ from: nodes.get(keyOf(premise)), to, premise })),
  );
  const edges = links.filter((edge) => edge.from);
  return { nodes: [...nodes.values()], edges, isWhole: edges.length === links.length };
}
