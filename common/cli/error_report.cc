#include "common/cli/error_report.h"

#include <algorithm>
#include <filesystem>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/errors.h"
#include "common/http/json.h"

namespace traind {
namespace {

constexpr int kLastStatusCode = 16;

bool IsFlag(std::string_view word) {
  return word.starts_with("--") && std::ranges::all_of(word, [](char c) {
           return absl::ascii_islower(c) || c == '-';
         });
}

bool IsKey(std::string_view word) {
  if (word.empty() || !absl::ascii_islower(word[0]) ||
      KeyOfError(absl::StrCat(word, ":")) != word)
    return false;
  // A file's name has the form of a key too.
  for (const char* ending : {".yaml", ".yml", ".json", ".jsonl"}) {
    if (word.ends_with(ending)) return false;
  }
  std::error_code ignored;
  return !std::filesystem::is_regular_file(word, ignored);
}

// A file, a job, a rank or a point of a grid may stand before the key.
std::string_view KeyOrFlagIn(std::string_view error) {
  std::vector<std::string_view> parts =
      absl::StrSplit(error, absl::MaxSplits(": ", 3));
  parts.pop_back();
  for (std::string_view part : parts) {
    absl::ConsumePrefix(&part, "--set ");
    if (IsKey(part) || (IsFlag(part) && part != "--set")) return part;
  }
  return error.starts_with("--set") ? "--set" : "";
}

}  // namespace

bool AsksForJson(std::span<char* const> arguments) {
  std::string_view previous;
  for (const std::string_view word : arguments) {
    if (word == "--") break;
    if (word == "-ojson" || word == "--output=json" ||
        (word == "json" && (previous == "-o" || previous == "--output")))
      return true;
    previous = word;
  }
  return false;
}

std::string FormatJsonError(const absl::Status& error, int exit_code) {
  Json errors = Json::array();
  for (const std::string& one : SplitErrors(error)) {
    errors.push_back({{"key", KeyOrFlagIn(one)},
                      {"message", absl::StripTrailingAsciiWhitespace(one)}});
  }
  const Json report = {
      {"exit_code", exit_code},
      {"status", absl::StatusCodeToString(error.code())},
      {"message", absl::StripTrailingAsciiWhitespace(error.message())},
      {"errors", errors}};
  // Standard error is often a terminal, so all but ASCII is escaped.
  return Json{{"error", report}}.dump(-1, ' ', /*ensure_ascii=*/true,
                                      Json::error_handler_t::replace);
}

absl::Status ParseJsonError(std::string_view line) {
  const Json report = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!report.is_object()) return absl::OkStatus();
  std::vector<std::string> errors;
  for (const Json& one : At(report, "/error/errors"))
    errors.push_back(TextAt(one, "/message"));
  for (int number = 1; number <= kLastStatusCode; ++number) {
    const auto code = static_cast<absl::StatusCode>(number);
    if (absl::StatusCodeToString(code) == TextAt(report, "/error/status"))
      return JoinErrors(std::move(errors), code);
  }
  return absl::OkStatus();
}

}  // namespace traind
