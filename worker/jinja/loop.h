#ifndef WORKER_JINJA_LOOP_H_
#define WORKER_JINJA_LOOP_H_

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "worker/jinja/value.h"

namespace traind::jinja {

// Is what the variable `loop` holds inside {% for %}.
struct Loop {
  // Returns true if the loop has an item at `place`.
  bool Has(size_t place) const {
    while (place >= items.size() && find_more && (*find_more)()) {
    }
    return place < items.size();
  }

  int64_t Length() const {
    Has(std::numeric_limits<size_t>::max());
    return items.size();
  }

  Value GetAttribute(std::string_view name) const {
    if (name == "index0") return Value::Int(index);
    if (name == "index") return Value::Int(index + 1);
    if (name == "first") return Value::Bool(index == 0);
    if (name == "last") return Value::Bool(!Has(index + 1));
    if (name == "length") return Value::Int(Length());
    if (name == "revindex") return Value::Int(Length() - index);
    if (name == "revindex0") return Value::Int(Length() - index - 1);
    if (name == "depth") return Value::Int(1);
    if (name == "depth0") return Value::Int(0);
    if (name == "previtem" && index > 0) return items[index - 1];
    if (name == "nextitem" && Has(index + 1)) return items[index + 1];
    return Value::Undefined(name);
  }

  std::span<const Value> items;
  int64_t index = 0;
  // A loop's condition may read what its body has set, so it is tested only
  // when another item is needed. This tests one, and returns false at the end.
  std::optional<absl::FunctionRef<bool()>> find_more;
  // Holds the arguments of the last call of `loop.changed`.
  Value last_seen;
};

}  // namespace traind::jinja

#endif  // WORKER_JINJA_LOOP_H_
