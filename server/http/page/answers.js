// A job's latest sample answers, each beside the one from before training.

import { el, table } from "./dom.js";

function latest({ job, evaluations }) {
  if (job.summary) return ["The trained model", job.summary.sample_answers];
  const last = evaluations.at(-1);
  return last ? [`After step ${last.step}`, last.sample_answers] : ["During training", []];
}

function cell(sample) {
  if (sample?.correct === undefined) return sample?.answer ?? "";
  const verdict = sample.correct ? "right" : "wrong";
  return el("span", {}, sample.answer, " ", el("small", { class: verdict }, verdict));
}

export function sampleAnswers(details) {
  const before = details.job.summary?.sample_answers_before ?? details.outline.sample_answers;
  const [when, after] = latest(details);
  const asked = after.length > 0 ? after : before;
  if (asked.length === 0) return [];
  const rows = asked.map(({ prompt, task, expected }) => {
    const same = (other) => other.prompt === prompt && other.task === task;
    return [prompt, cell(before.find(same)), cell(after.find(same)), expected];
  });
  return [
    el("h2", {}, "Sample answers"),
    el("div", { class: "answers" }, table(["Prompt", "Before training", when, "Expected"], rows)),
  ];
}
