#include "common/spec/validate.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <string>
#include <vector>

#include "common/spec/checker.h"
#include "common/spec/optimizer_spec.h"
#include "common/spec/spec.h"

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

class Validator : private Checker {
 public:
  absl::Status Check(const v1::JobSpec& spec) {
    Require(spec.name().size() <= 200, "name", "is longer than 200 bytes");
    OneLine("name", spec.name());
    CheckService(spec);
    CheckModel(spec.model());
    CheckData(spec.data());
    if (spec.has_replay()) CheckReplay(spec.replay());

    CheckTrainer(spec.trainer());
    OneOf("resources.device", spec.resources().device(),
          {"auto", "cpu", "cuda"});
    if (spec.resources().has_ranks()) {
      Between("resources.ranks", spec.resources().ranks(), 1, 4096);
      Require(spec.trainer().batch_size() >= spec.resources().ranks(),
              "trainer.batch_size",
              absl::StrCat("must be at least the number of ranks, ",
                           spec.resources().ranks()));
    }
    Positive("eval.max_tokens", spec.eval().max_tokens());
    return status();
  }

 private:
  void OneLine(std::string_view key, const std::string& text) {
    Require(IsOneLine(text), key,
            "must be one line, without control characters");
  }

  void Time(std::string_view key, const std::string& time,
            absl::Duration most) {
    Require(
        DurationOf(time) >= absl::Milliseconds(100) && DurationOf(time) <= most,
        key,
        absl::StrCat("expected a time such as 90s or 1h30m, from 100ms to ",
                     absl::FormatDuration(most), ", found '", time, "'"));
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
    Positive("checkpoint.keep", checkpoint.keep());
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
    for (const auto& [key, reference] :
         {std::pair("model.from", model.from()),
          std::pair("model.tokenizer", model.tokenizer())}) {
      Require(
          reference.empty() || reference.starts_with('/') || IsHubId(reference),
          key, "must be a hub id or an absolute path");
      OneLine(key, reference);
    }
    BelowOne("model.dropout", model.dropout());
  }

  void CheckData(const v1::DataSpec& data) {
    if (data.has_max_seq_len()) {
      Between("data.max_seq_len", data.max_seq_len(), 2, 1 << 24);
    }
    const pb::Value& ratio = data.packing_ratio();
    if (ratio.has_number_value()) {
      Between("data.packing_ratio", ratio.number_value(), 1, 1e5);
    } else {
      Require(ratio.string_value() == "auto" || ratio.string_value() == "dense",
              "data.packing_ratio", "expected auto, dense or a number from 1");
    }
    if (data.has_max_packing_ratio()) {
      Between("data.max_packing_ratio", data.max_packing_ratio(), 1, 1e5);
      Require(ratio.string_value() == "auto", "data.max_packing_ratio",
              "applies only to `packing_ratio: auto`");
    }
    OneOf("data.overlong", data.overlong(), {"truncate", "drop", "fail"});
    OneOf("data.on_bad_record", data.on_bad_record(), {"fail", "skip"});
    Between("data.max_skipped_fraction", data.max_skipped_fraction(), 0, 1);
    Require(!data.has_max_skipped_fraction() || data.on_bad_record() == "skip",
            "data.max_skipped_fraction",
            "applies only to `on_bad_record: skip`");
    OneOf("data.attention", data.attention(), {"document", "window"});
    Require(!data.train().empty(), "data.train", "needs at least one source");
    CheckSources("data.train", data.train());
    CheckSources("data.eval", data.eval());
    for (int i = 0; i < data.eval_size(); ++i) {
      const v1::SourceSpec& source = data.eval(i);
      Require(!source.has_weight() && !source.has_offset() &&
                  !source.has_eval_fraction(),
              absl::StrCat("data.eval[", i, "]"),
              "weight, offset and eval_fraction apply only to training data");
    }
  }

  void CheckSources(std::string_view list,
                    const pb::RepeatedPtrField<v1::SourceSpec>& sources) {
    for (int i = 0; i < sources.size(); ++i) {
      const v1::SourceSpec& source = sources[i];
      const std::string key = absl::StrCat(list, "[", i, "].");
      Require(!source.path().empty(), key + "path", "is required");
      Require(source.path().starts_with('/'), key + "path", "must be absolute");
      // A NUL would end the path early, after it was checked.
      OneLine(key + "path", source.path());
      OneLine(key + "labels", source.labels());
      OneLine(key + "name", source.name());
      Require(names_.insert(source.name()).second, key + "name",
              "another source has this name");
      if (source.has_weight()) Positive(key + "weight", source.weight());
      Require(source.has_weight() == sources[0].has_weight(), key + "weight",
              "give a weight to every source of a list, or to none");
      const v1::Columns& columns = source.columns();
      const bool prompt = !columns.prompt().empty();
      const int shapes =
          prompt + !columns.text().empty() + !columns.messages().empty();
      Require(!source.has_columns() ||
                  (shapes == 1 && prompt != columns.response().empty() &&
                   (prompt || columns.input().empty())),
              key + "columns",
              "needs `prompt` with `response`, or `messages`, or `text`");
      for (const std::string& name : columns.ignore()) {
        OneOf(key + "columns.ignore", name,
              {"system", "tools", "history", "context"});
      }
      Require(source.labels().empty() || source.train_on().empty(),
              key + "train_on", "cannot go with `labels`, which decide it");
      Require(source.labels().empty() || source.labels().starts_with('/'),
              key + "labels", "must be absolute");
      OneOfOrUnset(key + "template", source.template_(), TemplateNames());
      Require(source.template_().empty() || !source.has_roles(), key + "roles",
              "cannot go with `template`");
      OneOfOrUnset(key + "train_on", source.train_on(), {"response", "all"});
      OneOfOrUnset(key + "sample", source.sample(), {"window", "document"});
      Between(key + "offset", source.offset(), 0, 1e15);
      BelowOne(key + "eval_fraction", source.eval_fraction());
    }
  }

  void CheckReplay(const v1::ReplaySpec& replay) {
    Require(replay.fraction().has_number_value(), "replay.fraction",
            "expected a number");
    BelowOne("replay.fraction", replay.fraction().number_value());
    Require(!replay.sources().empty() || replay.fraction().number_value() == 0,
            "replay.sources", "needs at least one source");
    CheckSources("replay.sources", replay.sources());
  }

  void CheckTrainer(const v1::TrainerSpec& trainer) {
    Between("trainer.learning_rate", trainer.learning_rate(), 0, 1e30);
    const v1::ScheduleSpec& schedule = trainer.schedule();
    OneOf("trainer.schedule.type", schedule.type(),
          {"cosine", "linear", "constant"});
    Between("trainer.schedule.warmup_fraction", schedule.warmup_fraction(), 0,
            1);
    Between("trainer.schedule.min_learning_rate", schedule.min_learning_rate(),
            0, trainer.learning_rate());
    Require(schedule.type() != "constant" || !schedule.has_min_learning_rate(),
            "trainer.schedule.min_learning_rate",
            "does not apply to a constant schedule");
    Between("trainer.max_grad_norm", trainer.max_grad_norm(), 0, 1e30);
    Between("trainer.batch_size", trainer.batch_size(), 1, 1 << 20);
    if (trainer.has_micro_batch_size()) {
      Positive("trainer.micro_batch_size", trainer.micro_batch_size());
    }
    Require(trainer.has_epochs() + trainer.has_train_steps() +
                    trainer.has_train_tokens() ==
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
    OneOfOrUnset("trainer.precision", trainer.precision(),
                 {"fp32", "bf16_mixed", "bf16"});
  }

  std::set<std::string> names_;
};

}  // namespace

absl::Status ValidateSpec(const v1::JobSpec& spec) {
  RETURN_IF_ERROR(Validator().Check(spec));
  return ValidateOptimizer(spec.trainer());
}

}  // namespace traind
