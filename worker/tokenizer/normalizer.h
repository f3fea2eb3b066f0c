#ifndef WORKER_TOKENIZER_NORMALIZER_H_
#define WORKER_TOKENIZER_NORMALIZER_H_

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "worker/tokenizer/edits.h"

namespace traind {

// Implements the `normalizer` section of a tokenizer.json.
class Normalizer {
 public:
  // Appends the steps that `normalizer` describes. It throws nlohmann's
  // exceptions if a value has the wrong type.
  absl::Status Read(const nlohmann::json& normalizer);

  bool empty() const { return steps_.empty(); }

  // Returns the normalized text. Set `continues` if the text continues an
  // earlier one, so that nothing is prepended to it. Unless `passes` is null,
  // the edits of each step are appended to it.
  absl::StatusOr<std::string> Apply(std::string_view text, bool continues,
                                    std::vector<Edits>* passes = nullptr) const;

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
