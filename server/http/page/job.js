// One job: its figures, plots, interruptions and logs.

import { sampleAnswers } from "./answers.js";
import { get, getText, jobPath } from "./api.js";
import { curve, heldOut, heldOutAccuracy, tasks, throughput } from "./curves.js";
import { el, facts, fill, table } from "./dom.js";
import * as format from "./format.js";
import { Plot } from "./plot.js";

function plots() {
  const one = (name, read) => (details) => [{ name, points: curve(details, read) }];
  const losses = (details) => [
    { name: "all", points: curve(details, (step) => step.loss) },
    { name: "new", points: details.job.spec.replay ? curve(details, (step) => step.new_loss) : [] },
    { name: "replayed", points: curve(details, (step) => step.replay_loss) },
  ];
  const changes = (details) =>
    heldOut(details).map(({ name, before, points }) => ({
      name,
      points: points.map(([step, loss]) => [step, loss / before - 1]),
    }));
  const profile = ({ outline }) =>
    ["padding", "waste"].map((name) => ({
      name,
      points: outline.profile.map((trial) => [trial.ratio, trial[name]]),
    }));
  const rewards = (details) =>
    ["chosen", "rejected"].map((name) => ({
      name,
      points: curve(details, (step) => step[`${name}_reward`]),
    }));
  const alsoHeldOut = (field) => (details) => [
    { name: "training", points: curve(details, (step) => step[field]) },
    ...Object.keys(details.outline.eval)
      .sort()
      .map((name) => ({
        name,
        points: details.evaluations.map((step) => [step.step, step.eval[name]?.[field]]),
      })),
  ];
  const tokenAccuracy = (details) => [
    { name: "training", points: curve(details, (step) => step.token_accuracy) },
    ...heldOutAccuracy(details, "token_accuracy"),
  ];
  const share = { format: format.percent, zero: true };
  return [
    [new Plot("Loss"), losses],
    [new Plot("Held-out loss"), heldOut],
    [new Plot("Token accuracy", share), tokenAccuracy],
    [
      new Plot("Held-out examples right", share),
      (details) => heldOutAccuracy(details, "example_accuracy"),
    ],
    [new Plot("Tasks", share), tasks],
    [new Plot("Learning (down) and forgetting (up)", share), changes],
    [new Plot("Reward accuracy", share), alsoHeldOut("reward_accuracy")],
    [new Plot("Reward margin"), alsoHeldOut("reward_margin")],
    [new Plot("Rewards"), rewards],
    [new Plot("Learning rate", { zero: true }), one("rate", (step) => step.learning_rate)],
    [new Plot("Throughput", { zero: true }), one("tokens/s", throughput)],
    [new Plot("Packing profile, by ratio", { xName: "ratio", ...share }), profile],
    [new Plot("Gradient norm", { zero: true }), one("norm", (step) => step.grad_norm)],
    [
      new Plot("Peak memory", { format: format.bytes, zero: true, unit: 2 ** 20 }),
      one("rank 0", (step) => step.peak_memory_bytes || undefined),
    ],
  ];
}

function heading({ job, outline, steps }) {
  const { resources, trainer } = job.spec;
  const memory = job.summary?.peak_memory_bytes || steps.at(-1)?.peak_memory_bytes;
  return [
    el("h1", {}, el("bdi", {}, job.name || job.id), " ", format.state(job.state)),
    job.message ? el("p", {}, job.message) : [],
    facts([
      ["Job", job.id],
      ["Owner", job.owner],
      ["Tags", job.spec.tags.length > 0 ? format.tags(job) : ""],
      ["Waiting", job.wait_reason],
      ["Step", format.steps(job)],
      ["Loss", format.loss(job)],
      ["Left", format.timeLeft(job)],
      ["Ranks", `${resources.ranks} on ${resources.device}`],
      ["Optimizer", trainer.optimizer?.type ?? ""],
      ["Packing ratio", outline.packing_ratio ? format.number(outline.packing_ratio) : ""],
      ["Peak memory", memory ? format.bytes(memory) : ""],
      ["Checkpoint", job.checkpoint_step > 0 ? `step ${job.checkpoint_step}` : ""],
      ["Disk", format.disk(job)],
      ["Restarts", job.restarts],
    ]),
  ].flat();
}

function history({ interruptions }) {
  if (interruptions.length === 0) return [];
  const rows = interruptions.map((end) => [
    end.attempt,
    end.step,
    format.state(end.state),
    end.message,
  ]);
  return [el("h2", {}, "Interruptions"), table(["Attempt", "At step", "Then", "Why"], rows)];
}

function logViewer(id) {
  const attempt = el("input", { type: "number", min: 1, placeholder: "latest" });
  const rank = el("input", { type: "number", min: 0, value: 0 });
  const text = el("pre", {});
  const node = el(
    "div",
    {},
    el("h2", {}, "Log"),
    el("label", {}, "Attempt ", attempt),
    el("label", {}, "Rank ", rank),
    text,
  );
  async function refresh() {
    const query = new URLSearchParams(
      Object.entries({ attempt: attempt.value, rank: rank.value }).filter(([, value]) => value),
    );
    const tail = await getText(`${jobPath(id)}/log?${query}`).catch((error) => error.message);
    const following = text.scrollTop + text.clientHeight >= text.scrollHeight - 4;
    fill(text, tail || "Nothing yet.");
    if (following) text.scrollTop = text.scrollHeight;
  }
  node.addEventListener("input", refresh);
  return { node, refresh };
}

export function jobView(id) {
  const top = el("div", {});
  const figures = plots();
  const answers = el("div", {});
  const interruptions = el("div", {});
  const log = logViewer(id);
  async function refresh() {
    const details = await get(jobPath(id));
    fill(top, heading(details));
    for (const [plot, series] of figures) plot.show(series(details));
    fill(answers, sampleAnswers(details));
    fill(interruptions, history(details));
    await log.refresh();
  }
  const grid = el(
    "div",
    { class: "plots" },
    figures.map(([plot]) => plot.node),
  );
  return { nodes: [top, grid, answers, interruptions, log.node], refresh };
}
