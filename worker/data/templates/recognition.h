// Recognizes published chat templates without running them.
#ifndef WORKER_DATA_TEMPLATES_RECOGNITION_H_
#define WORKER_DATA_TEMPLATES_RECOGNITION_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "worker/data/templates/form.h"

namespace traind {

struct Fingerprint {
  // Is a hash of the template's literal texts, filters and special tokens, in
  // order. It ignores layout, quoting, comments, variable names and error
  // messages.
  uint32_t digest;
  // Is the default system prompt of a ChatML template. The digest ignores it
  // too.
  std::string default_system;
};

Fingerprint FingerprintOf(std::string_view jinja);

std::optional<Style> RecogniseTemplate(std::string_view jinja);

// Returns the name of the built-in template that uses the same markers, or an
// empty string if none does.
std::string_view NearestTemplate(std::string_view jinja);

// A template that traind writes opens with a Jinja comment that records its
// Style. These two functions write and read that comment.
std::string StyleComment(const Style& style);
std::optional<Style> ReadStyleComment(std::string_view jinja);

}  // namespace traind

#endif  // WORKER_DATA_TEMPLATES_RECOGNITION_H_
