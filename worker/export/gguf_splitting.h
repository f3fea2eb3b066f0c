// Finds the tokenizer of llama.cpp that splits and merges text as a
// tokenizer.json does.
#ifndef WORKER_EXPORT_GGUF_SPLITTING_H_
#define WORKER_EXPORT_GGUF_SPLITTING_H_

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <utility>
#include <vector>

#include "common/base/status.h"

namespace traind::gguf {

struct Splitting {
  // Says which pieces of a text get a space before them. Added tokens part the
  // pieces.
  enum class Prefix { kNone, kFirst, kEach };

  bool is_sentence_piece() const { return pre.empty(); }

  // Is llama.cpp's name for a byte-level pre-tokenizer.
  std::string pre;
  Prefix prefix = Prefix::kNone;
  // Holds lines for the user about rare texts that llama.cpp gives other ids.
  std::vector<std::string> notices;
};

// `file` is a tokenizer.json that Tokenizer accepts. The error names the
// component that llama.cpp lacks.
absl::StatusOr<Splitting> FindSplitting(const nlohmann::json& file);

using Merges = std::vector<std::pair<std::string, std::string>>;

// Returns scores with which SentencePiece's algorithm merges as `merges` do. An
// empty token is skipped. It fails if there are no such scores.
absl::StatusOr<std::vector<float>> ScoresFor(
    const std::vector<std::string>& tokens, const Merges& merges);

}  // namespace traind::gguf

#endif  // WORKER_EXPORT_GGUF_SPLITTING_H_
