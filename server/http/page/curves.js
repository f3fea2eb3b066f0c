// A job's details as points to plot.

export const curve = (details, read) => details.steps.map((step) => [step.step, read(step)]);
export const throughput = (step) => step.tokens / step.step_seconds;

// By held-out set: {name, set, before, points}, from step 0 on.
export function heldOut({ job, outline, evaluations }) {
  return Object.keys(outline.eval)
    .sort()
    .map((set) => {
      const { before, replayed } = outline.eval[set];
      const during = evaluations.filter((step) => Object.hasOwn(step.eval, set));
      const points = [[0, before], ...during.map((step) => [step.step, step.eval[set].loss])];
      // With a best step, the summary is not of the last one.
      if (job.summary?.best_step === 0 && points.at(-1)[0] < job.step) {
        points.push([job.step, job.summary.eval[set]?.after]);
      }
      return { name: replayed ? `${set} (replayed)` : set, set, before, points };
    });
}

// By held-out set: {name, points}, for `token_accuracy` or `example_accuracy`.
export function heldOutAccuracy({ job, outline, evaluations }, field) {
  return Object.keys(outline.eval)
    .sort()
    .map((name) => {
      const during = evaluations.filter((step) => Object.hasOwn(step.eval, name));
      const points = [
        [0, outline.eval[name][`${field}_before`]],
        ...during.map((step) => [step.step, step.eval[name][field]]),
      ];
      if (job.summary?.best_step === 0 && points.at(-1)[0] < job.step) {
        points.push([job.step, job.summary.eval[name]?.[field]]);
      }
      return { name, points };
    });
}

// By task: {name, metric, points}, from step 0 on.
export function tasks({ job, outline, evaluations }) {
  return (job.spec.eval?.tasks ?? []).map(({ name, metric }) => {
    const during = evaluations.filter((step) => Object.hasOwn(step.tasks, name));
    const points = [
      [0, outline.tasks[name]?.value],
      ...during.map((step) => [step.step, step.tasks[name].value]),
    ];
    if (job.summary?.best_step === 0 && points.at(-1)[0] < job.step) {
      points.push([job.step, job.summary.tasks[name]?.after?.value]);
    }
    return { name, metric, points };
  });
}
