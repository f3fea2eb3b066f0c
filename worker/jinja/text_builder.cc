#include "worker/jinja/text_builder.h"

#include <utf8proc.h>

#include <array>

namespace traind::jinja {

void TextBuilder::Append(std::string_view text) {
  const uint32_t begin = size();
  buffer_.bytes.AddAll(context_, text);
  if (origin_ != 0 || generated_)
    AddMark({begin, static_cast<uint32_t>(size()), origin_, generated_});
}

void TextBuilder::Append(const Value& string) {
  AppendMapped(string, [this](std::string_view piece) { Append(piece); });
}

void TextBuilder::AppendCharacter(char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes;
  const size_t count = utf8proc_encode_char(code, bytes.data());
  Append({reinterpret_cast<const char*>(bytes.data()), count});
}

void TextBuilder::AppendMapped(const Value& string,
                               absl::FunctionRef<void(std::string_view)> map) {
  std::string_view rest = string.text();
  const auto take = [&](size_t count, Origin origin, bool generated) {
    const std::string_view piece = rest.substr(0, count);
    rest.remove_prefix(piece.size());
    origin_ = origin;
    generated_ = generated;
    if (!piece.empty()) map(piece);
  };
  if (const Buffer* source = string.buffer()) {
    const auto at = [&] {
      return static_cast<uint32_t>(rest.data() - source->bytes.data);
    };
    const std::span<const Mark> marks = source->marks.view();
    for (auto mark = std::ranges::upper_bound(marks, at(), {}, &Mark::end);
         mark != marks.end() && !rest.empty(); ++mark) {
      take(std::max(mark->begin, at()) - at(), 0, false);
      take(mark->end - at(), mark->origin, mark->generated);
    }
  }
  take(rest.size(), string.origin(), false);
  origin_ = 0;
}

void TextBuilder::AddMark(const Mark& mark) {
  if (mark.begin == mark.end) return;
  if (buffer_.marks.size > 0) {
    Mark& last = buffer_.marks.view().back();
    if (last.end == mark.begin && last.origin == mark.origin &&
        last.generated == mark.generated) {
      last.end = mark.end;
      return;
    }
  }
  buffer_.marks.Add(context_, mark);
}

void TextBuilder::MarkGenerated(size_t from) {
  uint32_t at = from;
  if (from == size()) return buffer_.marks.Add(context_, {at, at, 0, true});
  const std::span<Mark> marks = buffer_.marks.view();
  const auto first = std::ranges::upper_bound(marks, at, {}, &Mark::end);
  Array<Mark> inside;
  inside.AddAll(context_, {first, marks.end()});
  buffer_.marks.size -= inside.size;
  for (const Mark& mark : inside.view()) {
    if (mark.begin < at) AddMark({mark.begin, at, mark.origin, mark.generated});
    const uint32_t begin = std::max(mark.begin, at);
    AddMark({at, begin, 0, true});
    AddMark({begin, mark.end, mark.origin, true});
    at = mark.end;
  }
  AddMark({at, static_cast<uint32_t>(size()), 0, true});
}

Value TextBuilder::Finish() {
  if (size() == 0) return Value::String("");
  return Value::StringIn(context_.New(buffer_), {buffer_.bytes.data, size()});
}

Value TextBuilder::Concatenate(Context& context, const Value& a,
                               const Value& b) {
  const std::string_view left = a.text();
  const size_t total = left.size() + b.text().size();
  TextBuilder out(context);
  Buffer* shared = a.buffer();
  const bool at_end =
      shared != nullptr &&
      left.data() + left.size() == shared->bytes.data + shared->bytes.size;
  if (at_end && shared != b.buffer() &&
      b.text().size() <= shared->bytes.capacity - shared->bytes.size) {
    // Other strings in this buffer end earlier, so they do not change.
    out.buffer_ = *shared;
    out.Append(b);
    *shared = out.buffer_;
    return Value::StringIn(shared, {left.begin(), total});
  }
  out.buffer_.bytes.Reserve(context, at_end ? 2 * total : total);
  out.Append(a);
  out.Append(b);
  return out.Finish();
}

Value CopyString(Context& context, std::string_view text, Origin origin) {
  Array<char> copy;
  copy.AddAll(context, text);
  return Value::String({copy.data, copy.size}, origin);
}

}  // namespace traind::jinja
