#include "common/spec/yaml_scalars.h"

#include <cmath>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"

namespace traind {
namespace {

// The parser's own messages do not name these.
std::string_view GuessFault(std::string_view text) {
  if (absl::StrContains(text, "\n\t")) return "; indent with spaces, not tabs";
  if (absl::StrContains(text, "```")) return "; remove the Markdown fence";
  if (absl::StrContains(text, "\u00A0"))
    return "; the file has a no-break space";
  return "";
}

}  // namespace

absl::StatusOr<YAML::Node> LoadDocument(const std::string& text,
                                        std::string_view origin) {
  const std::string unix_text =
      absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}});
  try {
    std::vector<YAML::Node> documents = YAML::LoadAll(unix_text);
    std::erase_if(documents, [](const YAML::Node& n) { return n.IsNull(); });
    if (documents.size() == 1) return documents[0];
    return BadSpec(origin, ": expected one YAML document, found ",
                   documents.size());
  } catch (const YAML::Exception& error) {
    return BadSpec(origin, ":", error.mark.line + 1, ": ", error.msg,
                   GuessFault(unix_text));
  }
}

std::optional<double> AsNumber(const YAML::Node& node) {
  double number;
  if (node.IsScalar() &&
      absl::SimpleAtod(absl::StrReplaceAll(node.Scalar(), {{"_", ""}}),
                       &number) &&
      std::isfinite(number)) {
    return number;
  }
  return std::nullopt;
}

std::optional<int64_t> AsInteger(const YAML::Node& node) {
  int64_t integer;
  if (node.IsScalar() && absl::SimpleAtoi(node.Scalar(), &integer)) {
    return integer;
  }
  const std::optional<double> number = AsNumber(node);
  if (number && *number == std::floor(*number) && std::abs(*number) < 0x1p53) {
    return static_cast<int64_t>(*number);
  }
  return std::nullopt;
}

std::optional<bool> AsFlag(const YAML::Node& node) {
  bool flag;
  if (YAML::convert<bool>::decode(node, flag)) return flag;
  return std::nullopt;
}

}  // namespace traind
