#include "worker/tokenizer/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "absl/strings/str_replace.h"
#include "worker/hub/json_file.h"

namespace traind {
namespace {

absl::Status Compose(std::string& text) {
  // Nothing below U+0300, whose first byte is 0xCC, changes or combines.
  if (std::ranges::all_of(text, [](uint8_t byte) { return byte < 0xCC; })) {
    return absl::OkStatus();
  }
  uint8_t* composed = nullptr;
  const utf8proc_ssize_t size = utf8proc_map(
      reinterpret_cast<const uint8_t*>(text.data()), text.size(), &composed,
      static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  if (size < 0) return Failure("cannot normalise: ", utf8proc_errmsg(size));
  const std::unique_ptr<uint8_t, void (*)(void*)> owner(composed, std::free);
  text.assign(reinterpret_cast<char*>(composed), size);
  return absl::OkStatus();
}

}  // namespace

absl::Status Normalizer::Read(const Json& normalizer) {
  if (normalizer.is_null()) return absl::OkStatus();
  const Json& type = normalizer.at("type");
  if (type == "Sequence") {
    for (const Json& part : normalizer.at("normalizers")) {
      RETURN_IF_ERROR(Read(part));
    }
  } else if (type == "NFC") {
    steps_.push_back({Step::Kind::kNfc});
  } else if (type == "Prepend") {
    steps_.push_back({Step::Kind::kPrepend, "", normalizer.at("prepend")});
  } else if (type == "Replace" && normalizer.at("pattern").contains("String")) {
    steps_.push_back({Step::Kind::kReplace,
                      normalizer.at("pattern").at("String"),
                      normalizer.at("content")});
  } else {
    return Failure("the normalizer ", type.dump(), " is not supported");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Normalizer::Apply(std::string_view text,
                                              bool continues) const {
  std::string result(text);
  for (const Step& step : steps_) {
    if (step.kind == Step::Kind::kNfc) {
      RETURN_IF_ERROR(Compose(result));
    } else if (step.kind == Step::Kind::kReplace) {
      absl::StrReplaceAll({{step.from, step.to}}, &result);
    } else if (!continues && !result.empty()) {
      result.insert(0, step.to);
    }
  }
  return result;
}

}  // namespace traind
