// Tells published chat templates apart without running them.
#ifndef WORKER_DATA_TEMPLATES_RECOGNITION_H_
#define WORKER_DATA_TEMPLATES_RECOGNITION_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "worker/data/templates/form.h"

namespace traind {

struct Fingerprint {
  // Of the template's texts, filters and special tokens, in their order.
  // Layout, quotes, comments, variables' names and error messages do not count.
  uint32_t digest;
  // A ChatML template's. It does not count either.
  std::string default_system;
};

Fingerprint FingerprintOf(std::string_view jinja);

std::optional<Style> RecogniseTemplate(std::string_view jinja);

// The built-in template that has the same markers; empty if none has.
std::string_view NearestTemplate(std::string_view jinja);

// A comment that opens a template of our own, and what it says.
std::string StyleComment(const Style& style);
std::optional<Style> ReadStyleComment(std::string_view jinja);

}  // namespace traind

#endif  // WORKER_DATA_TEMPLATES_RECOGNITION_H_
