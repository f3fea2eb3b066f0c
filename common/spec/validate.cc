#include "common/spec/validate.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "common/spec/checker.h"
#include "common/spec/choices.h"
#include "common/spec/dataset_url.h"
#include "common/spec/location.h"
#include "common/spec/objective_spec.h"
#include "common/spec/optimizer_spec.h"
#include "common/spec/s3_url.h"
#include "common/spec/source_spec.h"
#include "common/spec/spec.h"
#include "common/spec/step_keys.h"
#include "common/spec/task_spec.h"
#include "common/spec/urls.h"

namespace traind {
namespace {

namespace pb = google::protobuf;

// Deeper nesting could exceed what protobuf parses.
constexpr int kMaxConfigDepth = 16;
constexpr absl::Duration kLongestTimeout = absl::Hours(24);

bool IsJson(const pb::Value& value, int depth);

bool IsJson(const pb::Struct& object, int depth) {
  return std::ranges::all_of(object.fields(), [&](const auto& field) {
    return IsJson(field.second, depth + 1);
  });
}

bool IsJson(const pb::Value& value, int depth) {
  return depth <= kMaxConfigDepth &&
         value.kind_case() != pb::Value::KIND_NOT_SET &&
         std::isfinite(value.number_value()) &&
         IsJson(value.struct_value(), depth) &&
         std::ranges::all_of(
             value.list_value().values(),
             [&](const pb::Value& item) { return IsJson(item, depth + 1); });
}

// Returns true if the reference can name an earlier job's output folder.
bool CanNameJob(std::string_view reference) {
  const Location location = Location::Parse(reference);
  return location.is_absolute_path() || location.is_job();
}

bool CanNameModel(std::string_view reference) {
  const Location location = Location::Parse(reference);
  return location.is_absolute_path() || location.is_job() ||
         location.is_hub_id() || location.is_supported_url();
}

class Validator : private Checker {
 public:
  absl::Status Check(const v1::JobSpec& spec) {
    CheckLabels(spec);
    CheckService(spec);
    CheckModel(spec.model());
    CheckData(spec.data());
    if (spec.has_replay()) CheckReplay(spec.replay());
    if (spec.replay().has_epochs()) CheckReplayEpochs(spec);

    CheckTrainer(spec.trainer());
    CheckStepKeys(spec, *this);
    OneOf("resources.device", spec.resources().device(),
          ChoiceNames<DeviceType>());
    if (spec.resources().has_ranks()) {
      Between("resources.ranks", spec.resources().ranks(), 1, 4096);
      Require(!spec.trainer().has_batch_size() ||
                  spec.trainer().batch_size() >= spec.resources().ranks(),
              "trainer.batch_size",
              absl::StrCat("must be at least the number of ranks, ",
                           spec.resources().ranks()));
    }
    if (spec.resources().has_ranks_per_node()) {
      const int each = spec.resources().ranks_per_node();
      const int ranks = spec.resources().ranks();
      Between("resources.ranks_per_node", each, 1, 4096);
      Require(each < 1 || ranks < each || ranks % each == 0,
              "resources.ranks_per_node",
              absl::StrCat("must divide the number of ranks, ", ranks));
    }
    CheckSharding(spec);
    CheckEval(spec.eval());
    CheckOutput(spec.output());
    const bool from_job = CanNameJob(spec.model().from());
    constexpr char kNeedsJob[] =
        "needs an earlier job as model.from, by job:ID or its folder";
    Require(from_job || spec.model().checkpoint().empty(), "model.checkpoint",
            kNeedsJob);
    Require(from_job || !spec.trainer().keep_optimizer_state(),
            "trainer.keep_optimizer_state", kNeedsJob);
    return status();
  }

 private:
  void Time(std::string_view key, const std::string& time,
            absl::Duration most) {
    Require(
        DurationOf(time) >= absl::Milliseconds(100) && DurationOf(time) <= most,
        key,
        absl::StrCat("expected a time such as 90s or 1h30m, from 100ms to ",
                     absl::FormatDuration(most), ", found '", time, "'"));
  }

  void CheckLabels(const v1::JobSpec& spec) {
    const auto check = [this](std::string_view key, const std::string& text) {
      Require(text.size() <= 200, key, "is longer than 200 bytes");
      OneLine(key, text);
    };
    check("name", spec.name());
    check("report.mlflow.experiment", spec.report().mlflow().experiment());
    Require(spec.tags_size() <= 64, "tags", "may list at most 64");
    for (const std::string& tag : spec.tags()) {
      Require(!tag.empty(), "tags", "has an empty tag");
      check("tags", tag);
    }
  }

  void CheckService(const v1::JobSpec& spec) {
    Between("max_restarts", spec.max_restarts(), 0, 1e6);
    const v1::CheckpointSpec& checkpoint = spec.checkpoint();
    if (checkpoint.has_every_steps()) {
      Positive("checkpoint.every_steps", checkpoint.every_steps());
    }
    if (!checkpoint.every().empty()) {
      Time("checkpoint.every", checkpoint.every(), absl::Hours(10000));
    }
    if (!checkpoint.keep_all()) Positive("checkpoint.keep", checkpoint.keep());
    Time("timeouts.heartbeat", spec.timeouts().heartbeat(), kLongestTimeout);
    Time("timeouts.progress", spec.timeouts().progress(), kLongestTimeout);
    Time("timeouts.stop", spec.timeouts().stop(), kLongestTimeout);
    Time("timeouts.orphan", spec.timeouts().orphan(), kLongestTimeout);
  }

  void CheckModel(const v1::ModelSpec& model) {
    Require(model.from().empty() == model.has_config(), "model",
            "needs exactly one of `from` and `config`");
    Require(IsJson(model.config(), 0), "model.config",
            "is nested too deeply, or holds a value that JSON cannot");
    CheckModelName("model.from", model.from());
    CheckModelName("model.tokenizer", model.tokenizer());
    CheckCheckpointChoice("model.checkpoint", model.checkpoint(), *this);
    BelowOne("model.dropout", model.dropout());
    CheckRevision("model.revision", model.revision(), model.from());
    CheckRevision("model.tokenizer_revision", model.tokenizer_revision(),
                  model.tokenizer());
    for (const std::string& token : model.add_tokens())
      Require(!token.empty(), "model.add_tokens", "has an empty token");
    if (model.has_lora()) CheckLora(model);
    Between("model.router_aux_loss_coef", model.router_aux_loss_coef(), 0, 1e6);
    if (model.quantize().empty()) return;
    OneOf("model.quantize", model.quantize(), {"nf4"});
    Require(model.has_lora(), "model.quantize",
            "needs model.lora, as 4-bit weights cannot be trained; add "
            "`lora: {}` for QLoRA, or use trainer.shard_weights to train all "
            "weights in less memory");
  }

  void CheckModelName(std::string_view key, const std::string& reference) {
    Require(reference.empty() || CanNameModel(reference), key,
            "must be a hub id, an absolute path, job:ID or an s3:// URL");
    Require(Location::Parse(reference).scheme() != kHubScheme, key,
            "hf:// names only data sets; name a model on the hub as "
            "OWNER/NAME");
    OneLine(key, reference);
  }

  void CheckRevision(std::string_view key, const std::string& revision,
                     const std::string& reference) {
    if (revision.empty()) return;
    Require(
        Location::Parse(reference).is_hub_id() && reference != kBytesTokenizer,
        key, "applies only to a hub id");
    Require(IsRevision(revision), key, "expected a branch, a tag or a commit");
  }

  void CheckLora(const v1::ModelSpec& model) {
    const v1::LoraSpec& lora = model.lora();
    Require(!model.has_config(), "model.lora",
            "needs model.from, as fresh weights would stay random");
    Between("model.lora.r", lora.r(), 1, 4096);
    Between("model.lora.alpha", lora.alpha(), 1e-6, 1e6);
    BelowOne("model.lora.dropout", lora.dropout());
    for (const std::string& name : lora.target_modules())
      OneLine("model.lora.target_modules", name);
    for (const std::string& name : lora.modules_to_save())
      OneLine("model.lora.modules_to_save", name);
    for (const int32_t id : lora.trainable_token_indices())
      Between("model.lora.trainable_token_indices", id, 0, 1 << 24);
  }

  void CheckOutput(const v1::OutputSpec& output) {
    OneOfOrUnset("output.dtype", output.dtype(), {"fp32", "bf16", "fp16"});
    Require(ParseBytes(output.max_shard_size()) > 0, "output.max_shard_size",
            "expected a size such as 5GB");
  }

  void CheckData(const v1::DataSpec& data) {
    if (data.has_max_seq_len()) {
      Between("data.max_seq_len", data.max_seq_len(), 2, 1 << 24);
    }
    const pb::Value& ratio = data.packing_ratio();
    if (ratio.has_number_value()) {
      Between("data.packing_ratio", ratio.number_value(), 1, 1e5);
    } else if (data.has_packing_ratio()) {
      Require(ratio.string_value() == "auto" || ratio.string_value() == "dense",
              "data.packing_ratio", "expected auto, dense or a number from 1");
    }
    if (data.has_max_packing_ratio()) {
      Between("data.max_packing_ratio", data.max_packing_ratio(), 1, 1e5);
      Require(ratio.string_value() == "auto" || !data.has_packing_ratio(),
              "data.max_packing_ratio",
              "applies only to `packing_ratio: auto`");
    }
    OneOf("data.overlong", data.overlong(), ChoiceNames<Overlong>());
    OneOf("data.on_bad_record", data.on_bad_record(),
          ChoiceNames<OnBadRecord>());
    Between("data.max_skipped_fraction", data.max_skipped_fraction(), 0, 1);
    Require(!data.has_max_skipped_fraction() ||
                OnBadRecordOf(data) == OnBadRecord::kSkip,
            "data.max_skipped_fraction",
            "applies only to `on_bad_record: skip`");
    OneOf("data.attention", data.attention(), ChoiceNames<AttentionScope>());
    if (data.has_reader_version())
      Between("data.reader_version", data.reader_version(), 1, kReaderVersion);
    Require(!data.train().empty(), "data.train", "needs at least one source");
    CheckSources("data.train", data.train());
    CheckWeightBy("data.weight_by", data.weight_by(), data.train());
    CheckHeldOut("data.eval", data.eval());
  }

  void CheckHeldOut(std::string_view list,
                    const pb::RepeatedPtrField<v1::SourceSpec>& sources) {
    CheckSources(list, sources);
    for (int i = 0; i < sources.size(); ++i) {
      const v1::SourceSpec& source = sources[i];
      Require(!source.has_weight() && !source.has_offset() &&
                  !source.has_eval_fraction(),
              absl::StrCat(list, "[", i, "]"),
              "weight, offset and eval_fraction apply only to training data");
    }
  }

  void CheckSources(std::string_view list,
                    const pb::RepeatedPtrField<v1::SourceSpec>& sources) {
    for (int i = 0; i < sources.size(); ++i) {
      const v1::SourceSpec& source = sources[i];
      const std::string key = absl::StrCat(list, "[", i, "].");
      CheckSource(key, source, *this);
      Require(names_.insert(source.name()).second, key + "name",
              "another source has this name");
      Require(source.has_weight() == sources[0].has_weight(), key + "weight",
              "give a weight to every source of a list, or to none");
    }
  }

  void CheckWeightBy(std::string_view key, const std::string& value,
                     const pb::RepeatedPtrField<v1::SourceSpec>& sources) {
    OneOf(key, value, ChoiceNames<WeightBy>());
    Require(ParseChoice<WeightBy>(value) == WeightBy::kSamples ||
                std::ranges::none_of(sources, &v1::SourceSpec::has_weight),
            key, "cannot go with the sources' own weights");
  }

  void CheckReplay(const v1::ReplaySpec& replay) {
    const bool automatic = IsAuto(replay.fraction());
    Require(automatic || replay.fraction().has_number_value() ||
                replay.has_epochs(),
            "replay.fraction", "expected a number or auto");
    BelowOne("replay.fraction", replay.fraction().number_value());
    Require(!replay.sources().empty() || !replay.from().empty() ||
                replay.has_generate() ||
                (!automatic && !replay.has_epochs() &&
                 replay.fraction().number_value() == 0),
            "replay.sources",
            "needs at least one source, unless there is `from` or `generate`");
    CheckSources("replay.sources", replay.sources());
    CheckHeldOut("replay.eval", replay.eval());
    CheckWeightBy("replay.weight_by", replay.weight_by(), replay.sources());
    OneOf("replay.unit", replay.unit(), ChoiceNames<ReplayUnit>());
    OneOfOrUnset("replay.loss", replay.loss(), ChoiceNames<ReplayLoss>());
    if (replay.has_generate()) CheckGenerate(replay);
    if (!replay.from().empty()) {
      Require(CanNameJob(replay.from()) || IsS3Url(replay.from()),
              "replay.from",
              "must be an absolute path, job:ID or an s3:// URL");
      OneLine("replay.from", replay.from());
      Require(
          std::ranges::none_of(replay.sources(), &v1::SourceSpec::has_weight),
          "replay.from",
          "cannot go with weights in replay.sources; see replay.weight_by");
    }
    for (const auto& [key, given] :
         {std::pair("replay.max_forgetting", replay.has_max_forgetting()),
          {"replay.min_fraction", replay.has_min_fraction()},
          {"replay.max_fraction", replay.has_max_fraction()}}) {
      Require(automatic || !given, key, "applies only to `fraction: auto`");
    }
    if (!automatic) return;
    Between("replay.max_forgetting", replay.max_forgetting(), 0, 1e3);
    BelowOne("replay.max_fraction", replay.max_fraction());
    Positive("replay.min_fraction", replay.min_fraction());
    Between("replay.min_fraction", replay.min_fraction(), 0,
            replay.max_fraction());
  }

  void CheckReplayEpochs(const v1::JobSpec& spec) {
    const v1::ReplaySpec& replay = spec.replay();
    constexpr char kKey[] = "replay.epochs";
    Positive(kKey, replay.epochs());
    Require(!(replay.epochs() > 1e4), kKey, "may be at most 10000");
    Require(!replay.has_fraction(), kKey,
            "replaces replay.fraction, so remove that, as with "
            "`--set replay.fraction=null`");
    Require(
        !spec.trainer().has_train_steps() && !spec.trainer().has_train_tokens(),
        kKey,
        "needs a job whose length is trainer.epochs, because the share "
        "follows from the number of new samples; with train_steps or "
        "train_tokens, give replay.fraction");
    Require(UnitOf(replay) == ReplayUnit::kSamples, kKey,
            "counts samples, so it cannot go with `unit: tokens`");
    Require(
        WeightByOf(replay) == WeightBy::kSamples &&
            std::ranges::none_of(replay.sources(), &v1::SourceSpec::has_weight),
        kKey,
        "replays every sample equally often, so it cannot go with "
        "replay.weight_by or the sources' weights");
    Require(
        !replay.has_generate() || replay.generate().has_samples(), kKey,
        "needs replay.generate.samples, whose default follows from the share");
  }

  void CheckGenerate(const v1::ReplaySpec& replay) {
    const v1::GenerateSpec& generate = replay.generate();
    const std::string key = "replay.generate";
    Require(std::ranges::none_of(replay.sources(), &v1::SourceSpec::has_weight),
            key,
            "cannot go with weights in replay.sources; see replay.weight_by");
    Require(!names_.contains(kGeneratedSource), key,
            absl::StrCat("its samples are named '", kGeneratedSource,
                         "', so give that source another name"));
    if (generate.has_samples())
      Between(key + ".samples", generate.samples(), 1, 1e6);
    if (generate.has_max_tokens())
      Between(key + ".max_tokens", generate.max_tokens(), 2, 1 << 24);
    Between(key + ".temperature", generate.temperature(), 0, 100);
    Require(generate.temperature() != 0 || !generate.prompts().empty(),
            key + ".temperature",
            "must be above 0 without `prompts`, or all samples are the same");
    Require(generate.prompts().empty() || IsS3Url(generate.prompts()) ||
                Location::Parse(generate.prompts()).is_absolute_path(),
            key + ".prompts", "must be the absolute path of a file");
    OneLine(key + ".prompts", generate.prompts());
  }

  void CheckEval(const v1::EvalSpec& eval) {
    Positive("eval.max_tokens", eval.max_tokens());
    if (eval.has_every_steps())
      Positive("eval.every_steps", eval.every_steps());
    if (eval.has_early_stopping()) {
      Positive("eval.early_stopping.patience",
               eval.early_stopping().patience());
      Between("eval.early_stopping.min_delta",
              eval.early_stopping().min_delta(), 0, 1e30);
    }
    Require(eval.tasks_size() <= 16, "eval.tasks", "may list at most 16");
    for (int i = 0; i < eval.tasks_size(); ++i) {
      const std::string key = absl::StrCat("eval.tasks[", i, "].");
      OneOf(key + "metric", eval.tasks(i).metric(), {kExactMatch, kChoice});
      CheckTask(key, eval.tasks(i), *this);
      Require(names_.insert(eval.tasks(i).name()).second, key + "name",
              "a source or another task has this name");
    }
    Require(eval.sample_prompts_size() <= 8, "eval.sample_prompts",
            "may list at most 8");
    for (const std::string& prompt : eval.sample_prompts())
      Require(!prompt.empty(), "eval.sample_prompts", "has an empty prompt");
  }

  void CheckSchedule(const v1::ScheduleSpec& schedule, double peak) {
    const std::string key = "trainer.schedule.";
    const std::string& type = schedule.type();
    OneOf(key + "type", type, ChoiceNames<ScheduleType>());
    const auto check = [&](const char* name, bool applies, bool given,
                           double value, double low, double high) {
      Require(applies || !given, key + name,
              "does not apply to a " + type + " schedule");
      if (applies && given) Between(key + name, value, low, high);
    };
    // Fractions that add up to 1 may be a little over in binary.
    double left = 1 + 1e-12;
    const auto phase = [&](const char* name, bool applies, bool given,
                           double value) {
      // An error names the limit without that margin.
      const bool fits = value >= 0 && value <= left;
      check(name, applies, given, value, 0,
            fits ? left : std::floor(left * 1e11) / 1e11);
      left -= value;
    };
    const bool infinite = IsInfinite(schedule);
    phase("warmup_fraction", true, true, schedule.warmup_fraction());
    phase("decay_fraction", TypeOf(schedule) == ScheduleType::kWsd,
          schedule.has_decay_fraction(), schedule.decay_fraction());
    phase("cooldown_fraction", infinite, schedule.has_cooldown_fraction(),
          schedule.cooldown_fraction());
    phase("constant_fraction", infinite, schedule.has_constant_fraction(),
          schedule.constant_fraction());
    check("min_learning_rate", TypeOf(schedule) != ScheduleType::kConstant,
          schedule.has_min_learning_rate(), schedule.min_learning_rate(), 0,
          peak);
    if (infinite && schedule.has_min_learning_rate())
      Positive(key + "min_learning_rate", schedule.min_learning_rate());
    if (infinite && schedule.has_constant_learning_rate())
      Positive(key + "constant_learning_rate",
               schedule.constant_learning_rate());
    check("constant_learning_rate", infinite,
          schedule.has_constant_learning_rate(),
          schedule.constant_learning_rate(), schedule.min_learning_rate(),
          peak);
    check("timescale", TypeOf(schedule) == ScheduleType::kInfiniteInverseSqrt,
          schedule.has_timescale(), schedule.timescale(), 1e-6, 1e12);
  }

  void CheckSharding(const v1::JobSpec& spec) {
    const v1::TrainerSpec& trainer = spec.trainer();
    const v1::ResourcesSpec& resources = spec.resources();
    Require(!ShardSizeOf(spec) || trainer.shard_optimizer() ||
                !trainer.has_shard_optimizer(),
            "trainer.shard_optimizer",
            "cannot be false with sharded weights, as a rank can update only "
            "the weights that it holds");
    if (!trainer.has_dp_shard_size()) return;
    constexpr char kKey[] = "trainer.dp_shard_size";
    const int size = trainer.dp_shard_size();
    Between(kKey, size, 1, 4096);
    Require(trainer.shard_weights() || !trainer.has_shard_weights(), kKey,
            "needs trainer.shard_weights, which is false");
    Require(
        size < 1 || resources.ranks() % size == 0, kKey,
        absl::StrCat("must divide the number of ranks, ", resources.ranks()));
  }

  void CheckTrainer(const v1::TrainerSpec& trainer) {
    Between("trainer.learning_rate", trainer.learning_rate(), 0, 1e30);
    // A rate that is still open will be chosen to suit the schedule.
    CheckSchedule(trainer.schedule(),
                  trainer.has_learning_rate() ? trainer.learning_rate() : 1e30);
    Between("trainer.max_grad_norm", trainer.max_grad_norm(), 0, 1e30);
    Between("trainer.neftune_noise_alpha", trainer.neftune_noise_alpha(), 0,
            1e6);
    BelowOne("trainer.label_smoothing", trainer.label_smoothing());
    if (trainer.has_batch_size())
      Between("trainer.batch_size", trainer.batch_size(), 1, 1 << 20);
    if (trainer.has_micro_batch_size()) {
      Positive("trainer.micro_batch_size", trainer.micro_batch_size());
    }
    Require(trainer.has_epochs() + trainer.has_train_steps() +
                    trainer.has_train_tokens() <=
                1,
            "trainer",
            "takes only one of epochs, train_steps and train_tokens");
    if (trainer.has_epochs()) {
      Positive("trainer.epochs", trainer.epochs());
      Require(trainer.epochs() <= 1e6, "trainer.epochs", "is over a million");
    }
    if (trainer.has_train_steps()) {
      Positive("trainer.train_steps", trainer.train_steps());
    }
    if (trainer.has_train_tokens()) {
      Positive("trainer.train_tokens", trainer.train_tokens());
    }
    const v1::ObjectiveSpec& objective = trainer.objective();
    CheckModelName(kTeacherKey, objective.teacher());
    CheckRevision("trainer.objective.teacher_revision",
                  objective.teacher_revision(), objective.teacher());
    OneOfOrUnset("trainer.precision", trainer.precision(),
                 ChoiceNames<Precision>());
  }

  std::set<std::string> names_;
};

}  // namespace

absl::Status ValidateSpec(const v1::JobSpec& spec) {
  Checker all;
  all.Include(ValidateUrls(spec));
  all.Include(Validator().Check(spec));
  all.Include(ValidateObjective(spec));
  all.Include(ValidateOptimizer(spec.trainer()));
  return all.status();
}

}  // namespace traind
