#include "common/spec/optimizer_spec.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/log/absl_check.h"
#include "absl/strings/strip.h"
#include "common/spec/checker.h"
#include "common/spec/spec.h"
#include "google/protobuf/text_format.h"

namespace traind {
namespace {

using Field = google::protobuf::FieldDescriptor;

struct Family {
  std::string_view name;
  bool pages;
  // Lists the family's own keys, with Ludwig's defaults.
  std::string_view keys;
};

constexpr std::string_view kAdamKeys =
    "betas: [0.9, 0.999] eps: 1e-8 amsgrad: false";

constexpr Family kFamilies[] = {
    {"sgd", false, "momentum: 0 dampening: 0 nesterov: false"},
    {"adam", true, kAdamKeys},
    {"adamw", true, kAdamKeys},
    {"adagrad", false, "initial_accumulator_value: 0 lr_decay: 0 eps: 1e-10"},
    {"rmsprop", false, "momentum: 0 alpha: 0.99 eps: 1e-8 centered: false"},
    {"lamb", false,
     "betas: [0.9, 0.999] eps: 1e-8 amsgrad: false bias_correction: true "
     "adam_w_mode: true max_unorm: 1"},
    {"lars", false,
     "momentum: 0.9 dampening: 0 nesterov: false max_unorm: 1 "
     "trust_coefficient: 0.001"},
    {"lion", true, "betas: [0.9, 0.999]"},
};

constexpr std::string_view kKeysOfAll =
    "weight_decay: 0 decay_norms_and_biases: false percentile_clipping: 100 ";

// Room for the buffers through which state streams.
constexpr int64_t kLeastResidentLimit = 64 << 10;

v1::OptimizerSpec DefaultsOf(const std::string& type) {
  v1::OptimizerSpec defaults;
  for (const Family& family : kFamilies) {
    if (family.name != OptimizerType::Of(type).family) continue;
    ABSL_CHECK(google::protobuf::TextFormat::ParseFromString(
        absl::StrCat(kKeysOfAll, family.keys), &defaults));
  }
  defaults.set_type(type);
  return defaults;
}

std::vector<const Field*> KeysIn(const v1::OptimizerSpec& optimizer) {
  std::vector<const Field*> fields;
  v1::OptimizerSpec::GetReflection()->ListFields(optimizer, &fields);
  return fields;
}

std::string Key(std::string_view name) {
  return absl::StrCat("trainer.optimizer.", name);
}

void CheckKeys(const v1::OptimizerSpec& optimizer, Checker& check) {
  v1::OptimizerSpec allowed = DefaultsOf(optimizer.type());
  allowed.set_block_wise(true);
  const std::vector<const Field*> taken = KeysIn(allowed);
  for (const Field* field : KeysIn(optimizer)) {
    check.Require(std::ranges::count(taken, field) > 0, Key(field->name()),
                  "does not apply to " + optimizer.type());
  }
  check.Require(optimizer.betas_size() == allowed.betas_size(), Key("betas"),
                "expected two numbers");
}

// A key that the type does not take reads as 0.
void CheckValues(const v1::OptimizerSpec& spec, Checker& check) {
  for (const double beta : spec.betas()) check.BelowOne(Key("betas"), beta);
  check.BelowOne(Key("momentum"), spec.momentum());
  check.BelowOne(Key("dampening"), spec.dampening());
  check.BelowOne(Key("alpha"), spec.alpha());
  if (spec.has_eps()) check.Between(Key("eps"), spec.eps(), 1e-30, 1);
  check.Between(Key("weight_decay"), spec.weight_decay(), 0, 1e3);
  check.Between(Key("initial_accumulator_value"),
                spec.initial_accumulator_value(), 0, 1e9);
  check.Between(Key("lr_decay"), spec.lr_decay(), 0, 1e9);
  check.Between(Key("max_unorm"), spec.max_unorm(), 0, 1e9);
  check.Between(Key("percentile_clipping"), spec.percentile_clipping(), 0, 100);
  if (spec.has_trust_coefficient()) {
    check.Positive(Key("trust_coefficient"), spec.trust_coefficient());
    check.Positive(Key("momentum"), spec.momentum());
  }
  check.Require(spec.dampening() == 0 || spec.momentum() > 0, Key("dampening"),
                "needs a momentum above 0");
  check.Require(
      !spec.nesterov() || (spec.momentum() > 0 && spec.dampening() == 0),
      Key("nesterov"), "needs a momentum above 0, and no dampening");
  // Without this rule, the update of a parameter whose gradient stays zero
  // would keep growing, and would take up the 8-bit range of its whole block.
  if (spec.betas_size() == 2 && spec.has_eps() &&
      OptimizerType::Of(spec.type()).quantized) {
    const double first = spec.betas(0);
    check.Require(
        first == 0 || first * first < spec.betas(1), Key("betas"),
        "with 8-bit state, the second must be above the square of the first");
  }
  // With an alpha of 0, the variance of centered RMSProp would always be 0.
  check.Require(!spec.centered() || spec.alpha() > 0, Key("centered"),
                "needs an alpha above 0");
}

void CheckPaging(const v1::TrainerSpec& trainer, Checker& check) {
  const std::string& limit = trainer.paging().resident_limit();
  if (limit.empty()) return;
  constexpr char kKey[] = "trainer.paging.resident_limit";
  const std::string& type = trainer.optimizer().type();
  check.Require(OptimizerType::Of(type).paged, kKey,
                "applies only to the paged_ optimizer types, not to " + type);
  check.Require(ParseBytes(limit) >= kLeastResidentLimit, kKey,
                absl::StrCat("expected a size of 64KiB or more, such as 64MiB "
                             "or 2GB, not '",
                             limit, "'"));
}

}  // namespace

OptimizerType OptimizerType::Of(std::string_view name) {
  const bool paged = absl::ConsumePrefix(&name, "paged_");
  const bool quantized = absl::ConsumeSuffix(&name, "_8bit");
  return {std::string(name), paged, quantized};
}

std::vector<std::string> OptimizerTypes() {
  std::vector<std::string> names;
  for (const Family& family : kFamilies) {
    for (const char* suffix : {"", "_8bit"}) {
      names.push_back(absl::StrCat(family.name, suffix));
      if (family.pages) names.push_back("paged_" + names.back());
    }
  }
  return names;
}

void FillOptimizer(v1::OptimizerSpec& optimizer) {
  if (optimizer.type().empty()) optimizer.set_type("adamw_8bit");
  v1::OptimizerSpec filled = DefaultsOf(optimizer.type());
  if (!optimizer.betas().empty()) filled.clear_betas();
  filled.MergeFrom(optimizer);
  optimizer = std::move(filled);
}

absl::Status ValidateOptimizer(const v1::TrainerSpec& trainer) {
  Checker check;
  check.OneOf(Key("type"), trainer.optimizer().type(), OptimizerTypes());
  CheckKeys(trainer.optimizer(), check);
  CheckValues(trainer.optimizer(), check);
  CheckPaging(trainer, check);
  return check.status();
}

std::vector<std::string> OptimizerNotices(const v1::OptimizerSpec& optimizer) {
  const OptimizerType type = OptimizerType::Of(optimizer.type());
  std::vector<std::string> lines;
  const auto idle = [&](bool holds, std::string_view key,
                        std::string_view why) {
    if (holds) lines.push_back(NoEffectNotice(Key(key), why));
  };
  idle(
      optimizer.has_block_wise() && !(type.quantized && optimizer.block_wise()),
      "block_wise",
      type.quantized ? "8-bit state is always kept in blocks of 256"
                     : "this type has no 8-bit state");
  const bool decays = optimizer.weight_decay() > 0;
  idle(optimizer.decay_norms_and_biases() && !decays, "decay_norms_and_biases",
       "weight_decay is 0");
  if (type.family == "lamb") {
    idle(!optimizer.adam_w_mode() && !decays, "adam_w_mode",
         "weight_decay is 0");
    idle(optimizer.max_unorm() > 1, "max_unorm", "LAMB's steps never exceed 1");
  }
  if (optimizer.type() == "sgd_8bit" && optimizer.momentum() == 0) {
    lines.emplace_back(
        "Notice: without momentum, sgd_8bit has no state and is plain sgd");
  }
  return lines;
}

}  // namespace traind
