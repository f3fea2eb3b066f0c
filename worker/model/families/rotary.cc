#include <algorithm>
#include <cmath>
#include <numbers>

#include "worker/model/families/parts.h"

namespace traind {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// The kinds of scaling slow the long waves by `factor`, keep the short, and
// blend between.
void Slow(float& frequency, double factor, double kept) {
  kept = std::clamp(kept, 0.0, 1.0);
  frequency *= kept + (1 - kept) / factor;
}

// Returns the context length before scaling. Transformers prefers the key
// outside the group.
double ReadContext(ConfigReader& config, const std::string& group,
                   const Architecture& model) {
  constexpr char kKey[] = "original_max_position_embeddings";
  return config.Size(kKey,
                     config.Size(group + kKey, model.max_position_embeddings));
}

void ScaleAsLlama3(ConfigReader& config, const std::string& group,
                   double factor, Architecture& model) {
  const double low = config.Number(group + "low_freq_factor", 1);
  const double high = config.Number(group + "high_freq_factor", 4);
  config.Require(high > low, group + "high_freq_factor",
                 "must be above low_freq_factor");
  const double context = ReadContext(config, group, model);
  for (float& frequency : model.inv_freq) {
    Slow(frequency, factor, (context * frequency / kTurn - low) / (high - low));
  }
}

void ScaleAsYarn(ConfigReader& config, const std::string& group, double factor,
                 double theta, Architecture& model) {
  const double context = ReadContext(config, group, model);
  const double pairs = model.inv_freq.size();
  // Returns the pair that rotates as often within the context as `key` says.
  const auto pair_of = [&](const char* key, double fallback) {
    const double rotations = config.Number(group + key, fallback);
    config.Require(rotations > 0, group + key, "must be above 0");
    return pairs * std::log(context / (rotations * kTurn)) / std::log(theta);
  };
  double first = pair_of("beta_fast", 32);
  double last = pair_of("beta_slow", 1);
  if (config.Flag(group + "truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  for (size_t i = 0; i < model.inv_freq.size(); ++i) {
    Slow(model.inv_freq[i], factor,
         1 - (i - first) / (last == first ? 1e-3 : last - first));
  }
  model.rotary_scale = config.Number(group + "attention_factor",
                                     1 + 0.1 * std::log(std::max(factor, 1.0)));
}

}  // namespace

void ReadRotary(ConfigReader& config, double theta, std::optional<double> share,
                int64_t head_dim, Architecture& model) {
  // Transformers 4 has `rope_theta` and `rope_scaling`; 5 joins them.
  const std::string name =
      config.Has("rope_scaling") ? "rope_scaling" : "rope_parameters";
  const std::string group = name + ".";
  theta = config.Number(group + "rope_theta", theta);
  config.Require(theta > 1, "rope_theta", "must be above 1");
  const double rotated =
      config.Number(group + "partial_rotary_factor",
                    share ? *share : config.Number("partial_rotary_factor", 1));
  config.Require(share || rotated == 1, "partial_rotary_factor",
                 "only 1 is supported");
  const int64_t width = head_dim * std::min(rotated, 1.0);
  config.Require(rotated <= 1 && width > 0 && width % 2 == 0,
                 share ? "rotary_pct" : "head_dim",
                 "must give an even part of a head");
  for (int64_t i = 0; i < width / 2; ++i) {
    model.inv_freq.push_back(
        1 / std::pow(static_cast<float>(theta), 2.0f * i / width));
  }

  const std::string type =
      config.Text(group + "rope_type", config.Text(group + "type", "default"));
  config.Require(type == "default" || type == "linear" || type == "llama3" ||
                     type == "yarn",
                 group + "rope_type",
                 absl::StrCat("'", type, "' is not supported"));
  if (type != "default") {
    const double factor = config.Number(group + "factor", 0);
    config.Require(factor > 0, group + "factor", "must be given, and above 0");
    if (type == "llama3") {
      ScaleAsLlama3(config, group, factor, model);
    } else if (type == "yarn") {
      ScaleAsYarn(config, group, factor, theta, model);
    } else {
      for (float& frequency : model.inv_freq) Slow(frequency, factor, 0);
    }
  }
  config.RefuseOtherKeys(name);
}

}  // namespace traind
