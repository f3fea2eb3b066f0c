#include "worker/job/answer_matcher.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <utf8proc.h>

#include <cstdlib>
#include <utility>

#include "absl/strings/ascii.h"

namespace traind {
namespace {

// A text that is not UTF-8 stays as it is.
std::string FoldCase(std::string text) {
  utf8proc_uint8_t* folded = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                   std::ssize(text), &folded, UTF8PROC_CASEFOLD);
  if (size >= 0) text.assign(reinterpret_cast<const char*>(folded), size);
  std::free(folded);
  return text;
}

}  // namespace

class AnswerMatcher::Regex {
 public:
  struct Match {
    std::string_view whole;
    // Is the first group that is not empty, or the whole match if the
    // expression has no group.
    std::string_view part;
  };

  static absl::StatusOr<std::shared_ptr<const Regex>> Compile(
      const std::string& expression) {
    auto regex = std::make_shared<Regex>();
    regex->expression_ = expression;
    int error;
    PCRE2_SIZE offset;
    regex->code_.reset(pcre2_compile(
        reinterpret_cast<PCRE2_SPTR>(expression.data()), expression.size(),
        PCRE2_UTF | PCRE2_UCP | PCRE2_MATCH_INVALID_UTF |
            PCRE2_NEVER_BACKSLASH_C,
        &error, &offset, nullptr));
    if (regex->code_ == nullptr) return regex->Explain(error);
    return regex;
  }

  // Returns the matches that are not empty, in order.
  absl::StatusOr<std::vector<Match>> FindAll(std::string_view text) const {
    const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data(
        pcre2_match_data_create_from_pattern(code_.get(), nullptr),
        pcre2_match_data_free);
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(data.get());
    const auto group = [&](size_t i) {
      return bounds[2 * i] < bounds[2 * i + 1]
                 ? text.substr(bounds[2 * i], bounds[2 * i + 1] - bounds[2 * i])
                 : std::string_view();
    };
    const size_t groups = pcre2_get_ovector_count(data.get());
    std::vector<Match> matches;
    for (size_t done = 0; done < text.size(); done = bounds[1]) {
      const int result =
          pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()),
                      text.size(), done, PCRE2_NOTEMPTY, data.get(), nullptr);
      if (result == PCRE2_ERROR_NOMATCH) break;
      if (result < 0) return Explain(result);
      Match& match =
          matches.emplace_back(Match{group(0), groups == 1 ? group(0) : ""});
      for (size_t i = 1; i < groups && match.part.empty(); ++i)
        match.part = group(i);
    }
    return matches;
  }

 private:
  absl::Status Explain(int error) const {
    PCRE2_UCHAR message[256];
    pcre2_get_error_message(error, message, sizeof message);
    return BadSpec("the regular expression '", expression_,
                   "': ", reinterpret_cast<const char*>(message));
  }

  std::string expression_;
  std::unique_ptr<pcre2_code, void (*)(pcre2_code*)> code_{nullptr,
                                                           pcre2_code_free};
};

absl::StatusOr<AnswerMatcher> AnswerMatcher::Create(const v1::TaskSpec& task) {
  AnswerMatcher matcher;
  if (!task.pattern().empty()) {
    ASSIGN_OR_RETURN(matcher.pattern_,
                     Annotate(Regex::Compile(task.pattern()), "pattern"));
  }
  for (const std::string& expression : task.ignore()) {
    ASSIGN_OR_RETURN(matcher.ignored_.emplace_back(),
                     Annotate(Regex::Compile(expression), "ignore"));
  }
  matcher.takes_last_ = task.match() == "last";
  matcher.ignores_case_ = task.ignore_case();
  return matcher;
}

absl::StatusOr<std::string> AnswerMatcher::Normalize(
    std::string_view part) const {
  std::string text(absl::StripAsciiWhitespace(part));
  for (const auto& regex : ignored_) {
    ASSIGN_OR_RETURN(const std::vector<Regex::Match> matches,
                     regex->FindAll(text));
    std::string kept;
    size_t done = 0;
    for (const Regex::Match& match : matches) {
      const size_t start = match.whole.data() - text.data();
      kept.append(text, done, start - done);
      done = start + match.whole.size();
    }
    kept.append(text, done);
    text = std::move(kept);
  }
  absl::StripAsciiWhitespace(&text);
  return ignores_case_ ? FoldCase(std::move(text)) : text;
}

absl::StatusOr<std::optional<std::string>> AnswerMatcher::Reduce(
    std::string_view answer) const {
  if (pattern_ == nullptr) return Normalize(answer);
  ASSIGN_OR_RETURN(const std::vector<Regex::Match> matches,
                   pattern_->FindAll(answer));
  if (matches.empty()) return std::nullopt;
  return Normalize((takes_last_ ? matches.back() : matches.front()).part);
}

absl::StatusOr<std::string> AnswerMatcher::ReduceExpected(
    std::string_view answer) const {
  ASSIGN_OR_RETURN(std::optional<std::string> reduced, Reduce(answer));
  if (reduced) return *std::move(reduced);
  return Normalize(answer);
}

}  // namespace traind
