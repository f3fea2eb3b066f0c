#include "common/spec/location.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"

namespace traind {
namespace {

constexpr std::string_view kAfterScheme = "://";

// A name that ends in .json is a tokenizer's file.
bool LooksLikeHubId(std::string_view reference) {
  return IsRevision(reference) && std::ranges::count(reference, '/') <= 1 &&
         !reference.ends_with(".json");
}

// Returns an empty string if the reference is not a URL.
std::string_view SchemeOf(std::string_view reference) {
  const size_t end = reference.find(kAfterScheme);
  if (end == std::string_view::npos) return "";
  const std::string_view scheme = reference.substr(0, end);
  return std::ranges::all_of(scheme, absl::ascii_isalnum) ? scheme : "";
}

}  // namespace

Location Location::Parse(std::string_view reference) {
  Location location;
  location.text_ = reference;
  if (reference.starts_with('/')) {
    location.kind_ = Kind::kAbsolutePath;
  } else if (absl::ConsumePrefix(&reference, "job:")) {
    location.kind_ = Kind::kJob;
  } else if (absl::ConsumePrefix(&reference, "server:")) {
    location.kind_ = Kind::kServerPath;
  } else if (LooksLikeHubId(reference)) {
    location.kind_ = Kind::kHubId;
  } else if (const std::string_view scheme = SchemeOf(reference);
             !scheme.empty()) {
    location.kind_ = Kind::kUrl;
    location.scheme_ = scheme;
    reference.remove_prefix(scheme.size() + kAfterScheme.size());
  }
  location.name_ = reference;
  return location;
}

bool Location::is_supported_url() const {
  return std::ranges::count(kUrlSchemes, scheme_) > 0;
}

bool IsRevision(std::string_view name) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("-_./", c);
  };
  return !name.empty() && absl::ascii_isalnum(name.front()) &&
         absl::ascii_isalnum(name.back()) &&
         std::ranges::all_of(name, allowed) && !absl::StrContains(name, "..");
}

}  // namespace traind
