#ifndef WORKER_MODEL_CONFIG_CONFIG_READER_H_
#define WORKER_MODEL_CONFIG_CONFIG_READER_H_

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/base/status.h"
#include "worker/model/config/architecture.h"

namespace traind {

// Gives typed access to a config.json. A key may be dotted. A key that is
// absent, null or faulty gives the fallback. `status` keeps the first fault, so
// a family can read on without checking each key.
class ConfigReader {
 public:
  // Values that are read are rewritten in `config` with their proper JSON type.
  explicit ConfigReader(nlohmann::json& config) : config_(config) {}

  bool Has(const std::string& key);
  // Serves the few top-level keys whose null is not their default.
  bool IsNull(const std::string& key) const;
  // The value must lie from `least` to `most`.
  int64_t Size(const std::string& key, int64_t fallback, int64_t least = 1,
               int64_t most = 1 << 24);
  int64_t Layers(const std::string& key, int64_t fallback) {
    return Size(key, fallback, 1, 1 << 12);
  }
  // The value must not be negative.
  double Number(const std::string& key, double fallback);
  double Positive(const std::string& key, double fallback);
  // The value must be at least 0 and below 1.
  double Rate(const std::string& key, double fallback);
  bool Flag(const std::string& key, bool fallback);
  std::string Text(const std::string& key, const std::string& fallback);
  std::vector<std::string> Texts(const std::string& key);
  std::vector<double> Numbers(const std::string& key);
  Activation ActivationFunction(const std::string& key,
                                const std::string& fallback);
  // Returns the first id if the key has a list.
  std::optional<int64_t> TokenId(const std::string& key);

  // Writes `json` into the config under a top-level key that has no value.
  void Default(const std::string& key, std::string_view json);
  // Gives `read` a reader of the object under `key`, whose faults and notices
  // become this reader's.
  void Within(const std::string& key,
              absl::FunctionRef<void(ConfigReader&)> read);
  // Serves a key that looks as if it changed the model, but that Transformers
  // does not use. It gets a notice if it has a value.
  void Ignore(const std::string& key);

  // Makes `alias` another spelling of `key`.
  void Alias(const std::string& alias, const std::string& key);
  // Makes it a fault if the object `group` has a key that was not asked for.
  void RefuseOtherKeys(const std::string& group);
  // Serves an option of which only one setting is implemented.
  void RequireFlag(const std::string& key, bool setting);
  void Require(bool holds, const std::string& key, std::string_view message);

  const absl::Status& status() const { return status_; }
  // Returns the keys that had a value when Ignore was called.
  const std::set<std::string>& ignored() const { return ignored_; }
  // Returns the top-level keys that were asked for.
  const std::set<std::string>& known_keys() const { return known_keys_; }

 private:
  nlohmann::json* Find(const std::string& key);

  nlohmann::json& config_;
  std::set<std::string> known_keys_;
  std::set<std::string> asked_;
  std::set<std::string> ignored_;
  absl::Status status_;
};

}  // namespace traind

#endif  // WORKER_MODEL_CONFIG_CONFIG_READER_H_
