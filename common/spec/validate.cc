#include "common/spec/validate.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <string>
#include <vector>

#include "common/spec/spec.h"
#include "common/text.h"

namespace traind {
namespace {

namespace pb = google::protobuf;

// Deeper nesting could exceed what protobuf parses.
constexpr int kMaxConfigDepth = 16;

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

// Keeps the first fault. The comparisons are written to fail on NaN.
class Validator {
 public:
  absl::Status Check(const v1::JobSpec& spec) {
    Require(spec.name().size() <= 200, "name", "is longer than 200 bytes");
    CheckModel(spec.model());
    CheckData(spec.data());
    if (spec.has_replay()) CheckReplay(spec.replay());
    CheckOptimizer(spec.trainer().optimizer());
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
    return status_;
  }

 private:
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
      Require(names_.insert(source.name()).second, key + "name",
              "another source has this name");
      if (source.has_weight()) Positive(key + "weight", source.weight());
      Require(source.has_weight() == sources[0].has_weight(), key + "weight",
              "give a weight to every source of a list, or to none");
      const v1::Columns& columns = source.columns();
      Require(!source.has_columns() ||
                  (columns.prompt().empty() == columns.response().empty() &&
                   columns.prompt().empty() != columns.text().empty()),
              key + "columns", "needs `prompt` with `response`, or `text`");
      OneOfOrUnset(key + "template", source.template_(), {"plain", "chatml"});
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

  void CheckOptimizer(const v1::OptimizerSpec& optimizer) {
    OneOf("trainer.optimizer.type", optimizer.type(),
          {"adamw", "adamw_8bit", "paged_adamw", "paged_adamw_8bit"});
    Require(optimizer.betas_size() == 2, "trainer.optimizer.betas",
            "expected two numbers");
    for (double beta : optimizer.betas()) {
      BelowOne("trainer.optimizer.betas", beta);
    }
    Between("trainer.optimizer.eps", optimizer.eps(), 1e-30, 1);
    Between("trainer.optimizer.weight_decay", optimizer.weight_decay(), 0, 1e3);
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
    OneOf("trainer.precision", trainer.precision(), {"fp32"});
  }

  void Require(bool holds, std::string_view key, std::string_view message) {
    if (!holds) status_.Update(BadSpec(key, ": ", message));
  }

  void Between(std::string_view key, double value, double low, double high) {
    Require(value >= low && value <= high, key,
            absl::StrCat("must be from ", low, " to ", high, ", not ", value));
  }

  void Positive(std::string_view key, double value) {
    Require(value > 0 && std::isfinite(value), key,
            absl::StrCat("must be above 0, not ", value));
  }

  void BelowOne(std::string_view key, double value) {
    Require(value >= 0 && value < 1, key,
            absl::StrCat("must be at least 0 and below 1, not ", value));
  }

  void OneOf(std::string_view key, const std::string& value,
             const std::vector<std::string>& choices) {
    if (std::ranges::find(choices, value) != choices.end()) return;
    Require(false, key,
            absl::StrCat("unknown value '", value, "'; ",
                         SuggestFrom(value, choices)));
  }

  void OneOfOrUnset(std::string_view key, const std::string& value,
                    const std::vector<std::string>& choices) {
    if (!value.empty()) OneOf(key, value, choices);
  }

  absl::Status status_;
  std::set<std::string> names_;
};

}  // namespace

absl::Status ValidateSpec(const v1::JobSpec& spec) {
  return Validator().Check(spec);
}

}  // namespace traind
