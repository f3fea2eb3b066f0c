#include "worker/model/families/rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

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
                   double factor, const Architecture& model, Rope& rope) {
  const double low = config.Number(group + "low_freq_factor", 1);
  const double high = config.Number(group + "high_freq_factor", 4);
  config.Require(high > low, group + "high_freq_factor",
                 "must be above low_freq_factor");
  const double context = ReadContext(config, group, model);
  for (float& frequency : rope.inv_freq) {
    Slow(frequency, factor, (context * frequency / kTurn - low) / (high - low));
  }
}

void ScaleAsYarn(ConfigReader& config, const std::string& group, double factor,
                 double theta, const Architecture& model, Rope& rope) {
  const double context = ReadContext(config, group, model);
  const double pairs = rope.inv_freq.size();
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
  for (size_t i = 0; i < rope.inv_freq.size(); ++i) {
    Slow(rope.inv_freq[i], factor,
         1 - (i - first) / (last == first ? 1e-3 : last - first));
  }
  const auto magnitude = [&](double weight) {
    return 1 + 0.1 * weight * std::log(std::max(factor, 1.0));
  };
  const double mscale = config.Number(group + "mscale", 0);
  const double all_dim = config.Number(group + "mscale_all_dim", 0);
  // Transformers uses these two only together.
  const bool both = mscale > 0 && all_dim > 0;
  if (!both) {
    config.Ignore(group + "mscale");
    config.Ignore(group + "mscale_all_dim");
  }
  rope.scale = config.Number(
      group + "attention_factor",
      both ? magnitude(mscale) / magnitude(all_dim) : magnitude(1));
}

void ScaleAsLongRope(ConfigReader& config, const std::string& group,
                     const Architecture& model, Rope& rope) {
  const auto slowed = [&](const std::string& key) {
    const std::vector<double> factors = config.Numbers(key);
    std::vector<float> result = rope.inv_freq;
    const bool valid =
        factors.size() == result.size() &&
        std::ranges::all_of(factors, [](double one) { return one > 0; });
    config.Require(valid, key,
                   absl::StrCat("needs ", result.size(), " numbers above 0"));
    for (size_t i = 0; valid && i < result.size(); ++i) result[i] /= factors[i];
    return result;
  };
  rope.long_inv_freq = slowed(group + "long_factor");
  rope.inv_freq = slowed(group + "short_factor");
  const double context = ReadContext(config, group, model);
  rope.short_context = context;
  const double factor =
      config.Number(group + "factor", model.max_position_embeddings / context);
  rope.scale = config.Number(
      group + "attention_factor",
      factor > 1 ? std::sqrt(1 + std::log(factor) / std::log(context)) : 1);
}

void Scale(ConfigReader& config, const std::string& group, bool only_longrope,
           double theta, const Architecture& model, Rope& rope) {
  const std::string type =
      config.Text(group + "rope_type", config.Text(group + "type", "default"));
  if (type == "default") return;
  if (type == "longrope" || (only_longrope && (type == "su" || type == "yarn")))
    return ScaleAsLongRope(config, group, model, rope);
  config.Require(!only_longrope &&
                     (type == "linear" || type == "llama3" || type == "yarn"),
                 group + "rope_type",
                 absl::StrCat("'", type, "' is not supported"));
  const double factor = config.Number(group + "factor", 0);
  config.Require(factor > 0, group + "factor", "must be given, and above 0");
  if (type == "llama3")
    return ScaleAsLlama3(config, group, factor, model, rope);
  if (type == "yarn")
    return ScaleAsYarn(config, group, factor, theta, model, rope);
  for (float& frequency : rope.inv_freq) Slow(frequency, factor, 0);
}

}  // namespace

std::string RopeKey(ConfigReader& config) {
  const bool has_type =
      config.Has("rope_scaling.rope_type") || config.Has("rope_scaling.type");
  return has_type ||
                 (config.Has("rope_scaling") && !config.Has("rope_parameters"))
             ? "rope_scaling"
             : "rope_parameters";
}

void AddRope(ConfigReader& config, const RopeOptions& options,
             Architecture& model) {
  const std::string key = options.key.empty() ? RopeKey(config) : options.key;
  const std::string group = key + ".";
  const double theta = config.Number(group + "rope_theta", options.theta);
  config.Require(theta > 1, "rope_theta", "must be above 1");
  const std::optional<double>& share = options.share;
  const double rotated =
      config.Number(group + "partial_rotary_factor",
                    share ? *share : config.Number("partial_rotary_factor", 1));
  config.Require(share || rotated == 1, "partial_rotary_factor",
                 "only 1 is supported");
  const int64_t width =
      AttentionOf(model.layers[0]).head_dim * std::min(rotated, 1.0);
  const char* culprit = !share ? "head_dim"
                        : config.known_keys().contains("rotary_pct")
                            ? "rotary_pct"
                            : "partial_rotary_factor";
  config.Require(rotated <= 1 && width > 0 && width % 2 == 0, culprit,
                 "must give an even part of a head");
  Rope rope;
  for (int64_t i = 0; i < width / 2; ++i) {
    rope.inv_freq.push_back(
        1 / std::pow(static_cast<float>(theta), 2.0f * i / width));
  }
  Scale(config, group, options.only_longrope, theta, model, rope);
  config.Ignore(group + "attn_factor");
  config.RefuseOtherKeys(key);
  model.ropes.push_back(std::move(rope));
}

void AddRopesByLayerType(ConfigReader& config, double full_theta,
                         double sliding_theta, const std::vector<bool>& slides,
                         Architecture& model) {
  const std::string full = "rope_parameters.full_attention";
  AddRope(config,
          {.theta = config.Number(full + ".rope_theta", full_theta),
           .key = config.Has("rope_scaling") ? "rope_scaling" : full},
          model);
  AddRope(config,
          {.theta = sliding_theta, .key = "rope_parameters.sliding_attention"},
          model);
  config.Has(full);
  config.RefuseOtherKeys("rope_parameters");
  for (size_t i = 0; i < slides.size(); ++i)
    AttentionOf(model.layers[i]).rope = slides[i] ? 1 : 0;
}

}  // namespace traind
