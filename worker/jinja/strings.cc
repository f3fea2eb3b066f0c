#include "worker/jinja/strings.h"

#include <utf8proc.h>

#include <cstring>

#include "worker/jinja/text_builder.h"

namespace traind::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

bool IsContinuation(char byte) { return (byte & 0xC0) == 0x80; }

Character TakeFrom(Side side, std::string_view& text) {
  return side == Side::kLeft ? TakeCharacter(text) : TakeLastCharacter(text);
}

// Removes the characters at one side for which `test` holds, and returns them.
template <typename Test>
std::string_view TakeWhile(Side side, std::string_view& text, Test test) {
  const std::string_view whole = text;
  for (std::string_view rest = text;
       !rest.empty() && test(TakeFrom(side, rest));) {
    text = rest;
  }
  return side == Side::kLeft ? whole.substr(0, whole.size() - text.size())
                             : whole.substr(text.size());
}

template <typename Test>
std::string_view StripWhere(std::string_view text, Side side, Test test) {
  if (side != Side::kRight) TakeWhile(Side::kLeft, text, test);
  if (side != Side::kLeft) TakeWhile(Side::kRight, text, test);
  return text;
}

bool EndsLine(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) ||
         code == 0x85 || code == 0x2028 || code == 0x2029;
}

bool StartsWordAfter(char32_t code, Case style) {
  if (style == Case::kTitleMethod)
    return utf8proc_islower(code) == 0 && utf8proc_isupper(code) == 0;
  return style == Case::kTitleFilter &&
         (IsSpace(code) ||
          std::u32string_view(U"-({[<").find(code) != kNowhere);
}

}  // namespace

Character TakeCharacter(std::string_view& text) {
  utf8proc_int32_t code = static_cast<unsigned char>(text[0]);
  utf8proc_ssize_t size = 1;
  if (code >= 0x80) {
    size =
        utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                         text.size(), &code);
    if (size < 1) Fail("a string is not valid UTF-8");
  }
  const Character first{static_cast<char32_t>(code), text.substr(0, size)};
  text.remove_prefix(size);
  return first;
}

Character TakeLastCharacter(std::string_view& text) {
  size_t start = text.size() - 1;
  while (start > 0 && IsContinuation(text[start])) --start;
  std::string_view last = text.substr(start);
  text.remove_suffix(last.size());
  return TakeCharacter(last);
}

int64_t CountCharacters(Context& context, std::string_view text) {
  context.SpendOnBytes(text.size());
  return text.size() - std::ranges::count_if(text, IsContinuation);
}

std::string_view SkipCharacters(Context& context, std::string_view text,
                                int64_t count) {
  context.Spend(std::min<size_t>(count, text.size()) / 4);
  for (; count > 0 && !text.empty(); --count) TakeCharacter(text);
  return text;
}

bool IsSpace(char32_t code) {
  if (code < 0x80)
    return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
  return EndsLine(code) || utf8proc_category(code) == UTF8PROC_CATEGORY_ZS;
}

std::string_view StripSpaces(std::string_view text, Side side) {
  return StripWhere(text, side, [](Character c) { return IsSpace(c.code); });
}

Value Strip(Context& context, const Value& string, const Value& characters,
            Side side) {
  return string.Part(StripWhere(string.text(), side, [&](Character c) {
    context.Spend(1);
    return characters.is_none()
               ? IsSpace(c.code)
               : Search(context, characters.text(), c.bytes) != kNowhere;
  }));
}

size_t Search(Context& context, std::string_view text, std::string_view part,
              Side side) {
  if (part.empty()) return side == Side::kLeft ? 0 : text.size();
  if (part.size() > text.size()) return kNowhere;
  if (side == Side::kRight) {
    for (size_t end = text.size(); end >= part.size(); --end) {
      context.SpendOnBytes(part.size());
      if (text.substr(0, end).ends_with(part)) return end - part.size();
    }
    return kNowhere;
  }
  // Unlike string_view::find, memmem takes linear time on any input.
  const char* found = static_cast<const char*>(
      memmem(text.data(), text.size(), part.data(), part.size()));
  const size_t at = found == nullptr ? kNowhere : found - text.data();
  context.Spend(1 + (std::min(at, text.size()) + part.size()) / 4);
  return at;
}

std::span<const Value> Split(Context& context, const Value& string,
                             const Value& separator, int64_t most, Side side) {
  Array<Value> parts;
  std::string_view rest = string.text();
  const auto add = [&](std::string_view part) {
    parts.Add(context, string.Part(part));
  };
  if (separator.is_none()) {
    context.Spend(rest.size() / 2);
    for (rest = StripSpaces(rest, side); !rest.empty() && most != 0;
         rest = StripSpaces(rest, side), most -= most > 0) {
      add(TakeWhile(side, rest, [](Character c) { return !IsSpace(c.code); }));
    }
    if (!rest.empty()) add(rest);
  } else {
    const std::string_view between = separator.text();
    if (between.empty()) Fail("the separator is empty");
    for (; most != 0; most -= most > 0) {
      const size_t at = Search(context, rest, between, side);
      if (at == kNowhere) break;
      const std::string_view before = rest.substr(0, at);
      const std::string_view after = rest.substr(at + between.size());
      add(side == Side::kLeft ? before : after);
      rest = side == Side::kLeft ? after : before;
    }
    add(rest);
  }
  if (side == Side::kRight) std::ranges::reverse(parts.view());
  return parts.view();
}

std::span<const Value> SplitLines(Context& context, const Value& string,
                                  bool keep_ends) {
  Array<Value> lines;
  context.Spend(string.text().size() / 2);
  for (std::string_view rest = string.text(); !rest.empty();) {
    std::string_view line = TakeWhile(
        Side::kLeft, rest, [](Character c) { return !EndsLine(c.code); });
    if (rest.starts_with("\r\n")) rest.remove_prefix(1);
    if (!rest.empty()) TakeCharacter(rest);
    if (keep_ends) line = {line.begin(), rest.begin()};
    lines.Add(context, string.Part(line));
  }
  return lines.view();
}

Value Join(Context& context, const Value& separator,
           std::span<const Value> items) {
  TextBuilder out(context);
  context.Spend(items.size());
  for (const Value& item : items) {
    if (&item != items.data()) out.Append(separator);
    out.Append(item);
  }
  return out.Finish();
}

Value Replace(Context& context, const Value& string, const Value& from,
              const Value& to, int64_t most) {
  if (!from.text().empty()) {
    const auto parts = Split(context, string, from, most, Side::kLeft);
    return parts.size() == 1 ? string : Join(context, to, parts);
  }
  // The empty string matches before each character, and at the end.
  TextBuilder out(context);
  std::string_view rest = string.text();
  for (; most != 0; most -= most > 0) {
    out.Append(to);
    if (rest.empty()) break;
    out.Append(string.Part(TakeCharacter(rest).bytes));
  }
  out.Append(string.Part(rest));
  return out.Finish();
}

Value ChangeCase(Context& context, const Value& string, Case to) {
  TextBuilder out(context);
  bool starts_word = to != Case::kLower;
  out.AppendMapped(string, [&](std::string_view piece) {
    while (!piece.empty()) {
      const char32_t code = TakeCharacter(piece).code;
      const bool upper = starts_word || to == Case::kUpper;
      // utf8proc maps one character to one, and these two become two.
      if (upper && code == U'ß') {
        out.Append(to == Case::kUpper || to == Case::kTitleFilter ? "SS"
                                                                  : "Ss");
      } else if (!upper && code == U'İ') {
        out.Append("i\u0307");
      } else {
        out.AppendCharacter(upper ? utf8proc_toupper(code)
                                  : utf8proc_tolower(code));
      }
      starts_word = StartsWordAfter(code, to);
    }
  });
  return out.Finish().WithSafe(string.is_safe());
}

Value EscapeHtml(Context& context, const Value& string) {
  if (string.is_safe()) return string;
  static constexpr std::string_view kSpecial = "&<>'\"";
  static constexpr std::string_view kEscapes[] = {"&amp;", "&lt;", "&gt;",
                                                  "&#39;", "&#34;"};
  TextBuilder out(context);
  out.AppendMapped(string, [&](std::string_view piece) {
    context.Spend(piece.size() / 2);
    for (size_t at; (at = piece.find_first_of(kSpecial)) != kNowhere;
         piece.remove_prefix(at + 1)) {
      out.Append(piece.substr(0, at));
      out.Append(kEscapes[kSpecial.find(piece[at])]);
    }
    out.Append(piece);
  });
  return out.Finish().WithSafe(true);
}

}  // namespace traind::jinja
