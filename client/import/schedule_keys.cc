// Reads the keys of a recipe that say how long it trains, at what rates, and
// when it evaluates and saves.

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "absl/strings/str_format.h"
#include "client/import/draft.h"
#include "common/spec/foreign_keys.h"
#include "common/spec/yaml_scalars.h"

namespace traind::recipes {
namespace {

void ReadWarmup(Draft& draft, bool warms_up) {
  v1::ScheduleSpec& schedule = *draft.trainer().mutable_schedule();
  const Key steps = draft.top["warmup_steps"],
            ratio = draft.top["warmup_ratio"];
  const double count = steps.Number().value_or(0);
  const double share = ratio.Number().value_or(0);
  if (!warms_up) {
    schedule.set_warmup_steps(0);
    constexpr char kWhy[] = "Transformers' `constant` schedule has no warm-up";
    if (count != 0) steps.NoEffect(kWhy);
    if (share != 0) ratio.NoEffect(kWhy);
    return;
  }
  if (count != 0) ratio.NoEffect("warmup_steps wins over it");
  if (count > 0 && count < 1) {
    schedule.set_warmup_fraction(count);
  } else if (count == 0 && share != 0) {
    schedule.set_warmup_fraction(share);
  } else {
    schedule.set_warmup_steps(std::clamp(count, -1e15, 1e15));
  }
}

// Returns false if traind's `wsd` cannot decay over the same steps.
bool ReadStableDecay(Draft& draft, const Key& options) {
  const int64_t total = draft.trainer().train_steps();
  const Key steps = options["num_decay_steps"];
  if (total == 0 || !steps) return false;
  draft.trainer().mutable_schedule()->set_decay_fraction(
      steps.Number().value_or(0) / total);
  return options["decay_type"].Text().value_or("cosine") == "cosine";
}

bool HasHeldOutData(Draft& draft) {
  return !draft.data().eval().empty() ||
         draft.data().train(0).has_eval_fraction();
}

// Reads `KIND_strategy`, `KIND_steps` and Axolotl's `KINDs_per_epoch` into the
// spec's `eval` or `checkpoint`. Returns false if nothing is to be done.
template <typename Section>
bool ReadInterval(Draft& draft, const std::string& kind,
                  std::string_view default_strategy, double default_steps,
                  Section& section) {
  const Key key = draft.top[kind == "eval" ? "eval_strategy evaluation_strategy"
                                           : "save_strategy"];
  const Key steps = draft.top[kind + "_steps"];
  const Key per_epoch = draft.top[kind + "s_per_epoch"];
  if (const double times = per_epoch.Number().value_or(0); times > 0) {
    section.set_every_epochs(1 / times);
    for (const Key& other : {key, steps})
      other.NoEffect(per_epoch.name() + " wins over it");
    return true;
  }
  const std::string strategy =
      key.Text().value_or(std::string(default_strategy));
  if (strategy != "steps") {
    steps.NoEffect("the strategy is not `steps`");
    if (strategy == "epoch") {
      section.set_every_epochs(1);
    } else if (kind == "save") {
      key.NoEffect("a job saves every 30 minutes, and at its end");
    } else if (!IsAmong(strategy, "no false False")) {
      key.Expected("no, steps or epoch");
    }
    return strategy == "epoch";
  }
  // A value below 1 is a share of the whole job.
  const double interval = steps.Number().value_or(default_steps);
  const v1::TrainerSpec& trainer = draft.trainer();
  if (interval <= 0) {
    steps.NoEffect("it is no interval");
  } else if (interval >= 1) {
    section.set_every_steps(std::min(interval, 1e15));
  } else if (trainer.has_train_steps()) {
    section.set_every_steps(std::ceil(interval * trainer.train_steps()));
  } else {
    section.set_every_epochs(interval * trainer.epochs());
  }
  return interval > 0;
}

void ReadBestModel(Draft& draft, v1::EvalSpec& eval) {
  const Key& top = draft.top;
  const auto patience =
      top["early_stopping_patience early_stopping_steps"].Integer();
  if (patience.value_or(0) > 0)
    eval.mutable_early_stopping()->set_patience(*patience);
  if (top["load_best_model_at_end"].Flag().value_or(patience.value_or(0) > 0))
    eval.set_keep_best(true);
  const Key metric = top["metric_for_best_model"];
  if (!IsAmong(metric.Text().value_or("loss"), "loss eval_loss"))
    metric.Unsupported("the spec goes by the held-out loss; see eval.monitor");
  if (top["greater_is_better"].Flag().value_or(false))
    top["greater_is_better"].Unsupported("the lowest loss is the best");
}

}  // namespace

void ReadDuration(Draft& draft, const Key& epochs, double fallback) {
  if (const int steps = draft.top["max_steps"].Integer().value_or(0);
      steps > 0) {
    draft.trainer().set_train_steps(steps);
    epochs.NoEffect("max_steps wins over it");
  } else {
    draft.trainer().set_epochs(epochs.Number().value_or(fallback));
  }
}

void ReadSchedule(Draft& draft, const Key& type, std::string_view fallback) {
  v1::ScheduleSpec& schedule = *draft.trainer().mutable_schedule();
  const Key options = draft.top["lr_scheduler_kwargs"];
  const double peak = draft.trainer().learning_rate();
  const std::string name = type.Text().value_or(std::string(fallback));
  const std::string_view own = OwnValueFor("schedule.type", name);
  schedule.set_type(own.empty() ? name : own);
  schedule.set_convention("transformers");
  ReadWarmup(draft, name != "constant");
  if (schedule.type() == "constant") return;
  double least = 0;
  if (IsAmong(name, "cosine cosine_with_min_lr cosine_with_restarts")) {
    // With these cycles, each is half a wave.
    const double usual = name == "cosine_with_restarts" ? 1 : 0.5;
    schedule.set_type("cosine");
    if (options["num_cycles"].Number().value_or(usual) != usual)
      options["num_cycles"].Unsupported("the spec's cosine falls once");
    least = options["min_lr"].Number().value_or(
        peak * options["min_lr_rate"].Number().value_or(0));
    if (const auto ratio = draft.top["cosine_min_lr_ratio"].Number())
      least = peak * *ratio;
  } else if (name == "polynomial") {
    schedule.set_type("linear");
    least = options["lr_end"].Number().value_or(1e-7);
    if (options["power"].Number().value_or(1) != 1)
      options["power"].Unsupported("the spec's rate falls linearly");
  } else if (name == "warmup_stable_decay") {
    least = peak * options["min_lr_ratio"].Number().value_or(0);
    if (!ReadStableDecay(draft, options)) {
      type.Unsupported(
          "the spec's `wsd` falls as a cosine, over trainer.schedule."
          "decay_fraction of the steps");
    }
  } else if (name != "linear") {
    schedule.set_type(fallback);
    type.Unsupported(
        absl::StrCat("traind lacks this schedule, so the spec has ", fallback));
  }
  // A product has noise in its last digits.
  schedule.set_min_learning_rate(
      std::strtod(absl::StrFormat("%.12g", least).c_str(), nullptr));
}

double LoggingSteps(const Draft& draft, double fallback) {
  const Key key = draft.top["logging_steps"];
  return key ? AsNumber(key.node()).value_or(fallback) : fallback;
}

void ReadIntervals(Draft& draft, const IntervalDefaults& defaults) {
  v1::CheckpointSpec& checkpoint = *draft.spec.mutable_checkpoint();
  const bool saves =
      ReadInterval(draft, "save", defaults.save_strategy, 500, checkpoint);
  const int keep =
      draft.top["save_total_limit"].Integer().value_or(defaults.keep);
  if (keep > 0 || !saves) {
    checkpoint.set_keep(std::max(keep, 1));
  } else {
    checkpoint.set_keep_all(true);
  }
  if (!HasHeldOutData(draft)) {
    constexpr char kWhy[] = "the spec has no held-out data";
    for (const Key& key : draft.top.Children()) {
      const bool chooses =
          IsAmong(key.name(), "load_best_model_at_end early_stopping_*");
      if (!chooses && !IsAmong(key.name(),
                               "eval_strategy evaluation_strategy eval_steps "
                               "evals_per_epoch metric_for_best_model "
                               "greater_is_better"))
        continue;
      if (IsAmong(key.Peek(), "no false False 0")) {
        key.Carried();
      } else if (chooses) {
        key.Unsupported(kWhy);
      } else {
        key.NoEffect(kWhy);
      }
    }
    return;
  }
  v1::EvalSpec eval;
  ReadInterval(draft, "eval", defaults.eval_strategy, defaults.eval_steps,
               eval);
  ReadBestModel(draft, eval);
  if (eval.ByteSizeLong() > 0) *draft.spec.mutable_eval() = eval;
}

}  // namespace traind::recipes
