#include "worker/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"

namespace traind {
namespace {

std::string Describe(int error) {
  PCRE2_UCHAR message[256];
  pcre2_get_error_message(error, message, sizeof message);
  return reinterpret_cast<const char*>(message);
}

}  // namespace

struct Pattern::Compiled {
  ~Compiled() { pcre2_code_free(code); }
  pcre2_code* code = nullptr;
  bool is_machine_code = false;
};

absl::StatusOr<Pattern> Pattern::Compile(std::string_view expression) {
  // PCRE2's \s also takes U+180E, which Hugging Face's does not.
  const std::string adapted =
      absl::StrReplaceAll(expression, {{R"(\\)", R"(\\)"},
                                       {R"(\s)", R"(\p{White_Space})"},
                                       {R"(\S)", R"(\P{White_Space})"}});
  Pattern pattern;
  pattern.compiled_ = std::make_shared<Compiled>();
  int error;
  PCRE2_SIZE offset;
  pcre2_code* code = pattern.compiled_->code = pcre2_compile(
      reinterpret_cast<PCRE2_SPTR>(adapted.data()), adapted.size(),
      PCRE2_UTF | PCRE2_UCP, &error, &offset, nullptr);
  if (code == nullptr) {
    return Failure("the pattern '", expression, "': ", Describe(error));
  }
  // Optional: only for speed.
  pattern.compiled_->is_machine_code =
      pcre2_jit_compile(code, PCRE2_JIT_COMPLETE) == 0;
  return pattern;
}

std::string Pattern::Escape(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (absl::ascii_ispunct(c)) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

absl::Status Pattern::Split(std::string_view text, Visitor visit) const {
  // A visitor may split too: the bounds are read before it runs.
  thread_local const std::unique_ptr<pcre2_match_data,
                                     void (*)(pcre2_match_data*)>
      match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
  const auto search =
      compiled_->is_machine_code ? pcre2_jit_match : pcre2_match;
  size_t done = 0;
  while (done < text.size()) {
    const int result = search(
        compiled_->code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
        done, PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), nullptr);
    if (result == PCRE2_ERROR_NOMATCH) return visit(text.substr(done), false);
    if (result < 0) return Failure("cannot split the text: ", Describe(result));
    const size_t start = bounds[0];
    const size_t end = bounds[1];
    if (start > done) {
      RETURN_IF_ERROR(visit(text.substr(done, start - done), false));
    }
    RETURN_IF_ERROR(visit(text.substr(start, end - start), true));
    done = end;
  }
  return absl::OkStatus();
}

}  // namespace traind
