#include "worker/jinja/printing.h"

#include <utf8proc.h>

#include <array>
#include <charconv>
#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "worker/jinja/strings.h"

namespace traind::jinja {
namespace {

using Kind = Value::Kind;

constexpr size_t kNowhere = std::string_view::npos;

bool IsPrintable(char32_t code) {
  const char major = utf8proc_category_string(code)[0];
  return code == ' ' || (major != 'C' && major != 'Z');
}

void PrintQuoted(const Value& string, TextBuilder& out) {
  const std::string_view text = string.text();
  const std::string_view quote =
      absl::StrContains(text, '\'') && !absl::StrContains(text, '"') ? "\""
                                                                     : "'";
  out.Append(quote);
  out.AppendMapped(string, [&](std::string_view piece) {
    while (!piece.empty()) {
      const auto [code, bytes] = TakeCharacter(piece);
      const uint32_t number = code;
      if (bytes == quote || code == '\\') out.Append("\\");
      if (IsPrintable(code)) {
        out.Append(bytes);
      } else if (code == '\n' || code == '\r' || code == '\t') {
        out.Append(code == '\n' ? "\\n" : code == '\r' ? "\\r" : "\\t");
      } else {
        out.context().Spend(4);
        out.Append(code < 0x100     ? absl::StrFormat("\\x%02x", number)
                   : code < 0x10000 ? absl::StrFormat("\\u%04x", number)
                                    : absl::StrFormat("\\U%08x", number));
      }
    }
  });
  out.Append(quote);
}

// Is repr().
void PrintLiteral(const Value& value, TextBuilder& out) {
  const Context::Nesting nesting(out.context());
  if (value.is_string()) return PrintQuoted(value, out);
  if (value.is_undefined()) return out.Append("Undefined");
  if (value.is_none()) return out.Append("None");
  Print(value, out);
}

void PrintItems(const Value& list, TextBuilder& out) {
  const bool tuple = list.kind() == Kind::kTuple;
  out.Append(tuple ? "(" : "[");
  for (const Value& item : list.items()) {
    if (&item != list.items().data()) out.Append(", ");
    PrintLiteral(item, out);
  }
  out.Append(!tuple ? "]" : list.items().size() == 1 ? ",)" : ")");
}

void PrintEntries(const Value& dict, TextBuilder& out) {
  out.Append("{");
  for (const Entry& entry : dict.entries().view()) {
    if (&entry != dict.entries().data) out.Append(", ");
    PrintLiteral(entry.key, out);
    out.Append(": ");
    PrintLiteral(entry.value, out);
  }
  out.Append("}");
}

// `conversion` is what follows the percent sign, such as "05.2f".
void PrintConverted(std::string_view conversion, const Value& value,
                    TextBuilder& out) {
  if (conversion == "s") return Print(value, out);
  if (conversion == "r") return PrintLiteral(value, out);
  const std::string spelled = absl::StrCat("%", conversion);
  const char type = conversion.back();
  std::string result;
  const auto convert = [&](const auto& argument) {
    return absl::FormatUntyped(&result, absl::UntypedFormatSpec(spelled),
                               {absl::FormatArg(argument)});
  };
  // Five characters leave room for no width that is worth bounding.
  const bool done =
      conversion.size() <= 5 &&
      (type == 's' ? convert(ToString(out.context(), value).text())
       : absl::StrContains("dix", type)
           ? convert(value.integer())
           : absl::StrContains("feg", type) && convert(value.number()));
  if (!done) Fail("the format '", spelled.substr(0, 20), "' is not supported");
  out.context().Spend(16 + result.size());
  out.Append(result);
}

}  // namespace

void Print(const Value& value, TextBuilder& out) {
  switch (value.kind()) {
    case Kind::kUndefined:
      if (out.context().strict() && value.is_missing()) value.FailAs("");
      return;
    case Kind::kNone:
      return out.Append(out.context().strict() ? "" : "None");
    case Kind::kBool:
      return out.Append(IsTrue(value) ? "True" : "False");
    case Kind::kInt:
      return out.Append(absl::AlphaNum(value.integer()).Piece());
    case Kind::kFloat:
      out.context().Spend(8);
      return out.Append(FloatToString(value.number()));
    case Kind::kString:
      return out.Append(value);
    case Kind::kList:
    case Kind::kTuple:
      out.context().NoteContainerPrinted();
      return PrintItems(value, out);
    case Kind::kDict:
      out.context().NoteContainerPrinted();
      return PrintEntries(value, out);
    default:
      // Python would print an address, which no model should learn.
      value.FailAs("something that can be printed");
  }
}

Value ToString(Context& context, const Value& value) {
  if (value.is_string()) return value;
  TextBuilder out(context);
  Print(value, out);
  return out.Finish();
}

std::string FloatToString(double value) {
  if (std::isnan(value)) return "nan";
  const double size = std::abs(value);
  const bool fixed = size == 0 || (size >= 1e-4 && size < 1e16);
  std::array<char, 40> digits;
  std::string text(digits.data(),
                   std::to_chars(digits.begin(), digits.end(), value,
                                 fixed ? std::chars_format::fixed
                                       : std::chars_format::scientific)
                       .ptr);
  if (fixed && !absl::StrContains(text, '.')) text += ".0";
  return text;
}

Value FormatWithPercent(Context& context, const Value& format,
                        const Value& values) {
  std::span<const Value> unused =
      values.kind() == Kind::kTuple ? values.items() : std::span(&values, 1);
  TextBuilder out(context);
  std::string_view rest = format.text();
  context.Spend(rest.size());
  for (size_t at; (at = rest.find('%')) != kNowhere;) {
    out.Append(format.Part(rest.substr(0, at)));
    rest.remove_prefix(at + 1);
    const Value* value = nullptr;
    if (const size_t end = rest.starts_with('(') ? rest.find(')') : kNowhere;
        end != kNowhere) {
      value = Find(context, values, Value::String(rest.substr(1, end - 1)));
      rest.remove_prefix(end + 1);
    } else if (absl::ConsumePrefix(&rest, "%")) {
      out.Append("%");
      continue;
    } else if (!unused.empty()) {
      value = unused.data();
      unused = unused.subspan(1);
    }
    const size_t type = rest.find_first_not_of("0123456789.+- ");
    if (value == nullptr || type == kNowhere) Fail("a format lacks a value");
    PrintConverted(rest.substr(0, type + 1), *value, out);
    rest.remove_prefix(type + 1);
  }
  if (!unused.empty() && !values.is_dict())
    Fail("a format has too many values");
  out.Append(format.Part(rest));
  return out.Finish();
}

Value FormatWithBraces(Context& context, const Value& format,
                       Arguments& arguments) {
  const std::span<const Value> positional = arguments.TakeFrom(0);
  const Value named = arguments.TakeNamed(context);
  TextBuilder out(context);
  std::string_view rest = format.text();
  context.Spend(rest.size());
  size_t next = 0;
  for (size_t at; (at = rest.find_first_of("{}")) != kNowhere;) {
    const bool doubled = rest.substr(at + 1).starts_with(rest[at]);
    out.Append(format.Part(rest.substr(0, at + doubled)));
    const size_t end = doubled ? at + 1 : rest.find('}', at);
    if (end == kNowhere || end == at) Fail("a format has a single brace");
    const std::string_view field = rest.substr(at + 1, end - at - 1);
    rest.remove_prefix(end + 1);
    if (doubled) continue;
    size_t index = next++;
    const Value* value = Find(context, named, Value::String(field));
    if ((field.empty() || absl::SimpleAtoi(field, &index)) &&
        index < positional.size()) {
      value = &positional[index];
    }
    if (value == nullptr)
      Fail("the field '{", field.substr(0, 20), "}' cannot be formatted");
    Print(*value, out);
  }
  out.Append(format.Part(rest));
  return out.Finish();
}

}  // namespace traind::jinja
