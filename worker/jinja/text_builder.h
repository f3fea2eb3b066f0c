#ifndef WORKER_JINJA_TEXT_BUILDER_H_
#define WORKER_JINJA_TEXT_BUILDER_H_

#include <string_view>

#include "absl/functional/function_ref.h"
#include "worker/jinja/context.h"
#include "worker/jinja/value.h"

namespace traind::jinja {

// Puts a string together, and keeps the origin of each of its bytes.
class TextBuilder {
 public:
  explicit TextBuilder(Context& context) : context_(context) {}

  // Appends the template's own text, unless it is called from AppendMapped.
  void Append(std::string_view text);
  void Append(const Value& string);
  void AppendCharacter(char32_t code);
  // Gives `map` each piece of `string` that has one origin. Whatever `map`
  // appends gets that origin.
  void AppendMapped(const Value& string,
                    absl::FunctionRef<void(std::string_view)> map);
  // Marks all bytes from the offset `from` on as generated. If there are none,
  // the mark is empty: Transformers trains a token that spans such a place.
  void MarkGenerated(size_t from);

  // Ends the builder's use.
  Value Finish();

  Context& context() const { return context_; }
  size_t size() const { return buffer_.bytes.size; }

  // Returns `a` followed by `b`. A string that a loop adds to again and again
  // grows in place, so it takes linear time and memory.
  static Value Concatenate(Context& context, const Value& a, const Value& b);

 private:
  void AddMark(const Mark& mark);

  Context& context_;
  Buffer buffer_;
  // These apply to the bytes that Append takes next.
  Origin origin_ = 0;
  bool generated_ = false;
};

// Returns a string that holds a copy of `text`.
Value CopyString(Context& context, std::string_view text, Origin origin = 0);

}  // namespace traind::jinja

#endif  // WORKER_JINJA_TEXT_BUILDER_H_
