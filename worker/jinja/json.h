// Converts between values and JSON, as Python's json module does.
#ifndef WORKER_JINJA_JSON_H_
#define WORKER_JINJA_JSON_H_

#include <optional>
#include <string_view>

#include "worker/jinja/value.h"

namespace traind::jinja {

// Every string in the result gets `origin`, unless it is a key.
Value FromJson(Context& context, std::string_view json, Origin origin = 0);

// Holds the options of json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  // Without an indent, the result is one line.
  std::optional<std::string_view> indent;
  std::string_view item_separator = ", ";
  std::string_view key_separator = ": ";
  bool sort_keys = false;
};

Value ToJson(Context& context, const Value& value, const JsonStyle& style = {});

}  // namespace traind::jinja

#endif  // WORKER_JINJA_JSON_H_
