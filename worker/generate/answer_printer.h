#ifndef WORKER_GENERATE_ANSWER_PRINTER_H_
#define WORKER_GENERATE_ANSWER_PRINTER_H_

#include <cstdint>
#include <map>
#include <ostream>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "worker/tokenizer/tokenizer.h"

namespace traind {

// Returns the text of generated ids, which may end inside a character. A model
// may have more rows than its tokenizer has tokens, and those have no text.
std::string TextOfAnswer(std::span<const int32_t> ids,
                         const Tokenizer& tokenizer);

// Replaces what is not UTF-8 with U+FFFD, as Transformers does in an answer.
std::string AsUtf8(std::string_view bytes);

// Prints answers in the order of their prompts, each as soon as it can, and
// safely for a terminal.
class AnswerPrinter {
 public:
  enum class Form {
    kJson,
    // Prints the text of one answer after another as it grows.
    kStream,
    // Prints each answer as one line, with its line ends escaped.
    kLines,
  };

  AnswerPrinter(Form form, const Tokenizer& tokenizer, std::ostream& out)
      : form_(form), tokenizer_(tokenizer), out_(out) {}

  void AddToken(int32_t id);
  // `ids` end with a stop token if the answer has `stopped`.
  void Finish(size_t index, const std::vector<int32_t>& prompt,
              std::span<const int32_t> ids, bool stopped);

 private:
  void Flush();

  const Form form_;
  const Tokenizer& tokenizer_;
  std::ostream& out_;
  // Holds streamed bytes that wait for the rest of their character.
  std::string bytes_;
  std::map<size_t, std::string> waiting_;
  size_t printed_ = 0;
};

}  // namespace traind

#endif  // WORKER_GENERATE_ANSWER_PRINTER_H_
