#include "worker/jinja/json.h"

#include <simdjson.h>

#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_format.h"
#include "worker/jinja/printing.h"
#include "worker/jinja/strings.h"

namespace traind::jinja {
namespace {

namespace dom = simdjson::dom;

Value Convert(Context& context, dom::element element, Origin origin) {
  const Context::Nesting nesting(context);
  if (std::string_view text; !element.get(text))
    return CopyString(context, text, origin);
  if (dom::array array; !element.get(array)) {
    Array<Value> items;
    items.Reserve(context, array.size());
    for (const dom::element item : array)
      items.Add(context, Convert(context, item, origin));
    return Value::List(items.view());
  }
  if (dom::object object; !element.get(object)) {
    const Value dict = NewDict(context);
    Array<Entry>& entries = dict.entries();
    entries.Reserve(context, object.size());
    absl::flat_hash_map<std::string_view, size_t> places;
    for (const auto [key, value] : object) {
      const auto [place, is_new] = places.try_emplace(key, entries.size);
      if (is_new) entries.Add(context, {CopyString(context, key)});
      entries.data[place->second].value = Convert(context, value, origin);
    }
    return dict;
  }
  if (element.is_null()) return Value::None();
  if (bool flag = false; !element.get(flag)) return Value::Bool(flag);
  if (int64_t integer = 0; !element.get(integer)) return Value::Int(integer);
  if (element.is_uint64()) Fail("an integer needs over 63 bits");
  return Value::Float(element.get_double().value_unsafe());
}

class JsonWriter {
 public:
  JsonWriter(Context& context, const JsonStyle& style)
      : context_(context), style_(style), out_(context) {}

  void Write(const Value& value) {
    const Context::Nesting nesting(context_);
    if (value.is_string()) return WriteString(value);
    if (value.is_dict()) return WriteDict(value);
    if (!value.is_list_or_tuple()) return WriteScalar(value);
    WriteAll("[", value.items(), "]", [&](const Value& item) { Write(item); });
  }

  Value Finish() { return out_.Finish(); }

 private:
  void WriteScalar(const Value& value) {
    if (value.is_none()) return out_.Append("null");
    if (!value.is_number()) value.FailAs("something that JSON can hold");
    if (value.kind() == Value::Kind::kBool)
      return out_.Append(IsTrue(value) ? "true" : "false");
    const double number = value.number();
    if (std::isfinite(number)) return Print(value, out_);
    out_.Append(std::isnan(number) ? "NaN"
                : number > 0       ? "Infinity"
                                   : "-Infinity");
  }

  void WriteString(const Value& string) {
    const auto needs_escape = [&](unsigned char byte) {
      return byte < ' ' || byte == '"' || byte == '\\' ||
             (style_.ensure_ascii && byte > '~');
    };
    out_.Append("\"");
    out_.AppendMapped(string, [&](std::string_view piece) {
      while (!piece.empty()) {
        const size_t plain =
            std::ranges::find_if(piece, needs_escape) - piece.begin();
        out_.Append(piece.substr(0, plain));
        piece.remove_prefix(plain);
        if (!piece.empty()) WriteEscape(TakeCharacter(piece).code);
      }
    });
    out_.Append("\"");
  }

  void WriteEscape(uint32_t code) {
    static constexpr std::u32string_view kSpecial = U"\"\\\b\f\n\r\t";
    static constexpr std::string_view kEscapes = R"(\"\\\b\f\n\r\t)";
    if (const size_t at = kSpecial.find(code); at < kSpecial.size())
      return out_.Append(kEscapes.substr(2 * at, 2));
    if (code >= 0x10000) {
      WriteEscape(0xD800 + ((code - 0x10000) >> 10));
      return WriteEscape(0xDC00 + (code & 0x3FF));
    }
    context_.Spend(4);
    out_.Append(absl::StrFormat("\\u%04x", code));
  }

  void WriteDict(const Value& dict) {
    Array<Entry> entries = dict.entries();
    if (style_.sort_keys) {
      entries = {};
      entries.AddAll(context_, dict.entries().view());
      std::ranges::stable_sort(entries.view(), [&](auto& a, auto& b) {
        return Less(context_, a.key, b.key);
      });
    }
    WriteAll("{", entries.view(), "}", [&](const Entry& entry) {
      if (entry.key.is_string()) {
        WriteString(entry.key);
      } else {
        out_.Append("\"");
        WriteScalar(entry.key);
        out_.Append("\"");
      }
      out_.Append(style_.key_separator);
      Write(entry.value);
    });
  }

  template <typename T, typename WriteOne>
  void WriteAll(const char* open, std::span<T> items, const char* close,
                WriteOne write_one) {
    out_.Append(open);
    ++depth_;
    for (const T& item : items) {
      if (&item != items.data()) out_.Append(style_.item_separator);
      BreakLine();
      write_one(item);
    }
    --depth_;
    if (!items.empty()) BreakLine();
    out_.Append(close);
  }

  void BreakLine() {
    if (!style_.indent) return;
    out_.Append("\n");
    for (int i = 0; i < depth_; ++i) out_.Append(*style_.indent);
  }

  Context& context_;
  const JsonStyle& style_;
  TextBuilder out_;
  int depth_ = 0;
};

}  // namespace

Value FromJson(Context& context, std::string_view json, Origin origin) {
  thread_local dom::parser parser;
  dom::element root;
  if (const auto error = parser.parse(json.data(), json.size()).get(root))
    Fail("not valid JSON: ", simdjson::error_message(error));
  return Convert(context, root, origin);
}

Value ToJson(Context& context, const Value& value, const JsonStyle& style) {
  JsonWriter writer(context, style);
  writer.Write(value);
  return writer.Finish();
}

}  // namespace traind::jinja
