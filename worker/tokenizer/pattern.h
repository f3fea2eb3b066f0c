#ifndef WORKER_TOKENIZER_PATTERN_H_
#define WORKER_TOKENIZER_PATTERN_H_

#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "common/base/status.h"

namespace traind {

// Holds a compiled regular expression in the syntax of tokenizer.json. It is
// thread-safe.
class Pattern {
 public:
  static absl::StatusOr<Pattern> Compile(std::string_view expression);

  // Returns an expression that matches `text` literally.
  static std::string Escape(std::string_view text);

  using Visitor =
      absl::FunctionRef<absl::Status(std::string_view piece, bool matched)>;

  // Splits `text`, which must be valid UTF-8, into matches and the text between
  // them. It calls `visit` for each piece that is not empty.
  absl::Status Split(std::string_view text, Visitor visit) const;

 private:
  struct Compiled;
  std::shared_ptr<Compiled> compiled_;
};

}  // namespace traind

#endif  // WORKER_TOKENIZER_PATTERN_H_
