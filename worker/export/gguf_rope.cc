// Finds the keys with which llama.cpp rotates as the model does. Each choice is
// checked by computing llama.cpp's frequencies from those keys, so an option
// that they cannot express is refused without being listed here.

#include <algorithm>
#include <cmath>
#include <numbers>
#include <variant>

#include "worker/export/gguf_layout.h"
#include "worker/hub/json_file.h"
#include "worker/model/config/config_reader.h"
#include "worker/model/families/rotary.h"

namespace traind::gguf {
namespace {

constexpr char kOriginalContext[] = "rope.scaling.original_context_length";

// Holds the values of llama.cpp's keys.
struct Scaling {
  double theta;
  std::string type = "none";
  double factor = 1;
  int64_t original_context = 0;
};

bool IsNear(double one, double other) {
  return std::abs(one - other) <= 2e-5 * std::abs(other);
}

double PlainFrequency(double theta, size_t pair, size_t pairs) {
  return std::pow(theta, -1.0 * pair / pairs);
}

// Returns the share of a pair's frequency that llama.cpp's YaRN leaves alone.
double KeptByYarn(const Scaling& keys, size_t pair, size_t pairs) {
  const auto pair_that_turns = [&](double times) {
    return pairs *
           std::log(keys.original_context / (times * 2 * std::numbers::pi)) /
           std::log(keys.theta);
  };
  const double first = std::max(0.0, std::floor(pair_that_turns(32)));
  const double last = std::min(2.0 * pairs - 1, std::ceil(pair_that_turns(1)));
  return 1 - std::clamp((pair - first) / std::max(1e-3, last - first), 0., 1.);
}

bool GivesFrequencies(const Scaling& keys, const std::vector<float>& wanted) {
  for (size_t i = 0; i < wanted.size(); ++i) {
    const double kept =
        keys.type == "yarn" ? KeptByYarn(keys, i, wanted.size()) : 0;
    if (!IsNear(PlainFrequency(keys.theta, i, wanted.size()) *
                    (kept + (1 - kept) / keys.factor),
                wanted[i]))
      return false;
  }
  return true;
}

// Adds a tensor by which llama.cpp divides the plain frequencies.
void AddDivisors(const char* name, double theta,
                 const std::vector<float>& wanted, Layout& layout) {
  Tensor tensor{.name = name, .shape = {std::ssize(wanted)}};
  for (size_t i = 0; i < wanted.size(); ++i)
    tensor.values.push_back(PlainFrequency(theta, i, wanted.size()) /
                            wanted[i]);
  layout.tensors.push_back(std::move(tensor));
}

Scaling ReadScaling(const Architecture& model, const Family& family,
                    ConfigReader& config) {
  const std::string by_type = "rope_parameters.full_attention";
  const std::string group =
      (model.ropes.size() > 1 && !config.Has("rope_scaling")
           ? by_type
           : RopeKey(config)) +
      ".";
  Scaling keys{.theta = family.theta};
  for (const std::string& key :
       {std::string(family.architecture == "gptneox" ? "rotary_emb_base"
                                                     : "rope_theta"),
        by_type + ".rope_theta", group + "rope_theta"})
    keys.theta = config.Number(key, keys.theta);
  const std::string type =
      config.Text(group + "rope_type", config.Text(group + "type", ""));
  if ((type == "linear" && family.Has(kLinearRope)) ||
      (type == "yarn" && family.Has(kYarn))) {
    keys.type = type;
    keys.factor = config.Number(group + "factor", 1);
  }
  if (keys.type == "yarn") {
    constexpr char kKey[] = "original_max_position_embeddings";
    keys.original_context = config.Size(
        kKey, config.Size(group + kKey, model.max_position_embeddings));
  }
  return keys;
}

absl::Status AddLongRope(const Rope& rope, Scaling& keys, Layout& layout) {
  if (!layout.family.Has(kLongRope)) {
    return Refusal("rope_scaling", "llama.cpp has no longrope for ",
                   layout.family.model_type);
  }
  if (layout.context_length > rope.short_context) {
    return Refusal("rope_scaling", "in a context of over ", rope.short_context,
                   " tokens, llama.cpp gives even short texts longrope's long "
                   "factors; give --context-length ",
                   rope.short_context);
  }
  keys.original_context = rope.short_context;
  AddDivisors("rope_factors_long.weight", keys.theta, rope.long_inv_freq,
              layout);
  AddDivisors("rope_factors_short.weight", keys.theta, rope.inv_freq, layout);
  return absl::OkStatus();
}

absl::Status AddSlidingRope(const Rope& rope, double full_theta,
                            ConfigReader& config, Layout& layout) {
  const bool is_gemma = layout.family.architecture == "gemma3";
  // For OLMo 3, llama.cpp has a single theta.
  const double theta =
      is_gemma ? config.Number("rope_parameters.sliding_attention.rope_theta",
                               config.Number("rope_local_base_freq", 1e4))
               : full_theta;
  if (!GivesFrequencies({theta}, rope.inv_freq) || rope.scale != 1) {
    return Refusal("rope_parameters.sliding_attention",
                   "llama.cpp gives those layers an unscaled rope, with a "
                   "rope_theta of ",
                   theta);
  }
  layout.metadata.Number(layout.Key("rope.freq_base_swa"), theta);
  return absl::OkStatus();
}

absl::Status CheckLayersWithoutRope(const Architecture& model,
                                    const Family& family) {
  for (size_t i = 0; i < model.layers.size(); ++i) {
    const auto* attention =
        std::get_if<AttentionSpec>(&model.layers[i].token_mixer);
    const bool rotates = !family.Has(kSkipsRope) || (i + 1) % 4 != 0;
    if (attention != nullptr && attention->rope.has_value() != rotates) {
      return Refusal("no_rope_layers",
                     "llama.cpp leaves out the rope in each fourth layer");
    }
  }
  return absl::OkStatus();
}

void AddKeys(const Scaling& keys, const Rope& rope, Layout& layout) {
  Metadata& metadata = layout.metadata;
  const int32_t pairs = rope.inv_freq.size();
  metadata.Integer(layout.Key("rope.dimension_count"), int64_t{2} * pairs);
  metadata.Number(layout.Key("rope.freq_base"), keys.theta);
  if (keys.type != "none") {
    metadata.Text(layout.Key("rope.scaling.type"), keys.type);
    metadata.Number(layout.Key("rope.scaling.factor"), keys.factor);
  }
  if (keys.original_context > 0)
    metadata.Integer(layout.Key(kOriginalContext), keys.original_context);
  const double implied =
      keys.type == "yarn" ? 1 + 0.1 * std::log(keys.factor) : 1;
  if (!IsNear(rope.scale, implied)) {
    metadata.Number(layout.Key("rope.scaling.attn_factor"),
                    rope.scale / implied);
  }
  if (rope.query_growth != 0) {
    metadata.Number(layout.Key("attention.temperature_scale"),
                    rope.query_growth);
  }
  // The first three axes are all a text's position, and take turns.
  if (layout.family.Has(kRopeSections)) {
    metadata.Integers(layout.Key("rope.dimension_sections"),
                      {{(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0}});
  }
}

}  // namespace

absl::Status AddRope(const Architecture& model, Json config, Layout& layout) {
  if (model.ropes.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(CheckLayersWithoutRope(model, layout.family));
  ConfigReader reader(config);
  const Rope& rope = model.ropes[0];
  Scaling keys = ReadScaling(model, layout.family, reader);
  // llama.cpp takes the period of the queries' growth from YaRN's key.
  if (rope.query_growth != 0) keys.original_context = rope.query_period;
  if (rope.short_context > 0) {
    RETURN_IF_ERROR(AddLongRope(rope, keys, layout));
  } else if (!GivesFrequencies(keys, rope.inv_freq) || keys.factor < 1) {
    if (!layout.family.Has(kAnyRope)) {
      return Refusal("rope_scaling", "llama.cpp cannot scale the rope of ",
                     layout.family.model_type, " with this type and options");
    }
    keys = {.theta = keys.theta, .original_context = keys.original_context};
    AddDivisors("rope_freqs.weight", keys.theta, rope.inv_freq, layout);
  }
  AddKeys(keys, rope, layout);
  if (model.ropes.size() == 1) return absl::OkStatus();
  return AddSlidingRope(model.ropes[1], keys.theta, reader, layout);
}

}  // namespace traind::gguf
