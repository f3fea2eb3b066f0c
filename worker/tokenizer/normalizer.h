#ifndef WORKER_TOKENIZER_NORMALIZER_H_
#define WORKER_TOKENIZER_NORMALIZER_H_

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"

namespace traind {

// The `normalizer` of a tokenizer.json.
class Normalizer {
 public:
  // Adds its steps. Throws nlohmann's exceptions where a value has the wrong
  // type.
  absl::Status Read(const nlohmann::json& normalizer);

  // Nothing is prepended to a text that `continues` another.
  absl::StatusOr<std::string> Apply(std::string_view text,
                                    bool continues) const;

 private:
  struct Step {
    enum class Kind { kNfc, kPrepend, kReplace };

    Kind kind;
    std::string from, to;
  };

  std::vector<Step> steps_;
};

}  // namespace traind

#endif  // WORKER_TOKENIZER_NORMALIZER_H_
