// Several jobs together: their results, the keys in which they differ, and their curves.

import { get, jobPath } from "./api.js";
import { curve, heldOut, tasks, throughput } from "./curves.js";
import { differences } from "./differences.js";
import { el, fill, table } from "./dom.js";
import * as format from "./format.js";
import { colourOf, Plot } from "./plot.js";

const SHARE = { format: format.percent, zero: true };

// A job's held-out sets and tasks by title. The result is the exported model's, or else the latest.
function measures(details) {
  const { summary } = details.job;
  const sets = heldOut(details).map(({ name, set, points }) => [
    `Held-out loss: ${name}`,
    { points, result: summary?.eval[set]?.after },
  ]);
  const scores = tasks(details).map(({ name, metric, points }) => [
    `${metric}: ${name}`,
    { points, result: summary?.tasks[name]?.after?.value, isTask: true },
  ]);
  const all = new Map([...sets, ...scores]);
  for (const one of all.values()) one.result ??= one.points.findLast(([step]) => step > 0)?.[1];
  return all;
}

function resultCells(ofJobs) {
  const isTask = ofJobs.some((one) => one?.isTask);
  const results = ofJobs.map((one) => one?.result);
  const best = (isTask ? Math.max : Math.min)(...results.filter(Number.isFinite));
  return results.map((result) => {
    if (!Number.isFinite(result)) return "";
    const text = isTask ? format.percent(result) : result.toFixed(4);
    return el("span", result === best ? { class: "best" } : {}, text);
  });
}

function tables(jobs, columns) {
  const label = (job, i) =>
    el(
      "span",
      {},
      el("span", { class: colourOf(i) }, `● ${i + 1} `),
      el("a", { href: `#/job/${job.id}` }, job.id),
    );
  const cells = columns.map(([, ofJobs]) => resultCells(ofJobs));
  const keys = differences(jobs.map(({ spec }) => spec));
  return [
    el("h2", {}, "Results"),
    table(
      ["Job", "Name", "State", "Step", "Loss", ...columns.map(([title]) => title)],
      jobs.map((job, i) => [
        label(job, i),
        job.name,
        format.state(job.state),
        format.steps(job),
        format.loss(job),
        ...cells.map((column) => column[i]),
      ]),
    ),
    el("h2", {}, "Keys that differ"),
    keys.length === 0
      ? el("p", { class: "faint" }, "None.")
      : table(
          ["Key", ...jobs.map((_, i) => el("span", { class: colourOf(i) }, `● ${i + 1}`))],
          keys.map(([key, texts]) => [key, ...texts]),
        ),
  ];
}

export function comparison(ids) {
  const plots = new Map();
  const top = el("div", {});
  const grid = el("div", { class: "plots" });
  // These jobs can change no more.
  const ended = new Map();
  let names = [];

  async function read(id) {
    const details = ended.get(id) ?? (await get(jobPath(id)));
    if (["SUCCEEDED", "CANCELLED"].includes(details.job.state)) ended.set(id, details);
    return details;
  }

  // Every plot has a series for each job, so that a job keeps its colour.
  function plot(title, options, curves) {
    if (!plots.has(title)) {
      plots.set(title, new Plot(title, options));
      grid.append(plots.get(title).node);
    }
    plots.get(title).show(curves.map((points, i) => ({ name: names[i], points })));
  }

  async function refresh() {
    const all = await Promise.all(ids.map(read));
    const measured = all.map(measures);
    const titles = new Set(measured.flatMap((one) => [...one.keys()]));
    const columns = [...titles].map((title) => [title, measured.map((one) => one.get(title))]);
    const jobs = all.map(({ job }) => job);
    names = jobs.map((job, i) => `${i + 1} ${job.name}:`);
    fill(top, tables(jobs, columns));
    const each = (value) => all.map((details) => curve(details, value));
    const losses = each((step) => step.loss);
    plot("Loss", {}, losses);
    for (const [title, ofJobs] of columns) {
      const curves = ofJobs.map((one) => one?.points ?? []);
      plot(title, ofJobs.some((one) => one?.isTask) ? SHARE : {}, curves);
    }
    const rates = each((step) => step.learning_rate);
    plot("Learning rate", { zero: true }, rates);
    plot("Tokens a second", { zero: true }, each(throughput));
  }
  return { nodes: [top, grid], refresh };
}

// Compares the jobs that have a tag when the view opens. `escaped` is the tag as a URL has it.
export function comparisonOfTag(escaped) {
  const ids = [];
  const heading = el("h1", {});
  const jobs = comparison(ids);
  async function refresh() {
    const tag = decodeURIComponent(escaped);
    fill(heading, `Jobs with the tag ${tag}`);
    if (ids.length === 0) ids.push(...(await get(`tagged?tag=${encodeURIComponent(tag)}`)));
    if (ids.length === 0) throw new Error("No job has this tag.");
    await jobs.refresh();
  }
  return { nodes: [heading, ...jobs.nodes], refresh };
}
