#include "worker/jinja/lexer.h"

#include <utf8proc.h>

#include <array>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "worker/jinja/strings.h"

namespace traind::jinja {
namespace {

using Kind = Token::Kind;

constexpr size_t kNowhere = std::string_view::npos;

bool IsNameByte(char byte) {
  return absl::ascii_isalnum(byte) || byte == '_' || !absl::ascii_isascii(byte);
}

// If `text` starts with a tag that holds only `word`, returns the size of the
// tag up to its closing sign or bracket. Otherwise it returns 0.
size_t MatchBareTag(std::string_view text, std::string_view word) {
  std::string_view rest = text;
  if (!absl::ConsumePrefix(&rest, "{%")) return 0;
  if (rest.starts_with('-') || rest.starts_with('+')) rest.remove_prefix(1);
  rest = StripSpaces(rest, Side::kLeft);
  if (!absl::ConsumePrefix(&rest, word)) return 0;
  rest = StripSpaces(rest, Side::kLeft);
  const bool closes = rest.starts_with("%}") || rest.starts_with("-%}") ||
                      rest.starts_with("+%}");
  return closes ? text.size() - rest.size() : 0;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Token> Run() && {
    while (!rest_.empty()) {
      size_t tag = rest_.find('{');
      while (tag != kNowhere && rest_.substr(tag + 1, 1).find_first_of("{%#"))
        tag = rest_.find('{', tag + 1);
      ReadText(tag);
      if (rest_.empty()) break;
      if (rest_[1] == '#') {
        SkipComment();
      } else if (const size_t size = MatchBareTag(rest_, "raw")) {
        Skip(size);
        ReadRaw();
      } else {
        ReadTag();
      }
    }
    Add(Kind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  [[noreturn]] void Refuse(std::string_view why) const {
    Fail("line ", line_, ": ", why);
  }

  void Add(Kind kind, std::string_view text) {
    tokens_.push_back({kind, line_, text});
  }

  std::string_view Skip(size_t count) {
    const std::string_view skipped = rest_.substr(0, count);
    line_ += std::ranges::count(skipped, '\n');
    rest_.remove_prefix(skipped.size());
    return skipped;
  }

  void SkipSpaces() {
    Skip(rest_.size() - StripSpaces(rest_, Side::kLeft).size());
  }

  // Reads the text up to the tag at offset `size`, or to the end.
  void ReadText(size_t size) {
    const bool starts_line =
        rest_.data() == source_.data() || rest_.data()[-1] == '\n';
    std::string_view text = Skip(size);
    const char sign = rest_.size() > 2 ? rest_[2] : ' ';
    if (sign == '-') {
      text = StripSpaces(text, Side::kRight);
    } else if (!rest_.empty() && rest_[1] != '{' && sign != '+') {
      const size_t line_start = text.rfind('\n') + 1;
      if ((line_start > 0 || starts_line) &&
          StripSpaces(text.substr(line_start)).empty()) {
        text = text.substr(0, line_start);
      }
    }
    if (!text.empty()) Add(Kind::kText, text);
  }

  // Skips the end of a tag and the white space that goes with it. Returns false
  // if the tag does not end here.
  bool SkipClosing(std::string_view closing, bool trims_line_end) {
    const char sign = rest_.empty() ? ' ' : rest_[0];
    const bool has_sign = sign == '-' || (sign == '+' && closing != "}}");
    if (!rest_.substr(has_sign).starts_with(closing)) return false;
    Skip(has_sign + closing.size());
    if (sign == '-') SkipSpaces();
    if (!has_sign && trims_line_end && rest_.starts_with('\n')) Skip(1);
    return true;
  }

  void SkipOpening() {
    Skip(2);
    if (rest_.starts_with('-') || rest_.starts_with('+')) Skip(1);
  }

  void SkipComment() {
    SkipOpening();
    const size_t end = rest_.find("#}");
    if (end == kNowhere) Refuse("a comment does not end");
    Skip(end - (end > 0 && absl::StrContains("-+", rest_[end - 1])));
    SkipClosing("#}", /*trims_line_end=*/true);
  }

  void ReadRaw() {
    SkipClosing("%}", /*trims_line_end=*/false);
    size_t end = rest_.find("{%");
    while (end != kNowhere && MatchBareTag(rest_.substr(end), "endraw") == 0)
      end = rest_.find("{%", end + 1);
    if (end == kNowhere) Refuse("a raw block does not end");
    ReadText(end);
    Skip(MatchBareTag(rest_, "endraw"));
    SkipClosing("%}", /*trims_line_end=*/true);
  }

  void ReadTag() {
    const bool is_statement = rest_[1] == '%';
    const std::string_view closing = is_statement ? "%}" : "}}";
    Add(Kind::kSymbol, rest_.substr(0, 2));
    SkipOpening();
    // Inside a dict's braces, "}}" does not end the tag.
    int braces = 0;
    for (SkipSpaces(); braces > 0 || !SkipClosing(closing, is_statement);
         SkipSpaces()) {
      if (rest_.empty()) Refuse("a tag does not end");
      braces += (rest_[0] == '{') - (rest_[0] == '}');
      ReadToken();
    }
    Add(Kind::kSymbol, closing);
  }

  void ReadToken() {
    const char first = rest_[0];
    if (first == '"' || first == '\'') return ReadString();
    if (absl::ascii_isdigit(first)) return ReadNumber();
    if (IsNameByte(first)) {
      std::string_view after = rest_;
      while (!after.empty() && IsNameByte(after[0])) {
        std::string_view next = after;
        if (IsSpace(TakeCharacter(next).code)) break;
        after = next;
      }
      return Add(Kind::kName, Skip(rest_.size() - after.size()));
    }
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (rest_.starts_with(pair)) return Add(Kind::kSymbol, Skip(2));
    }
    if (!absl::StrContains("+-*/%~[](){}<>=.:|,", first))
      Refuse(absl::StrCat("unexpected character '", rest_.substr(0, 1), "'"));
    Add(Kind::kSymbol, Skip(1));
  }

  void ReadString() {
    size_t end = 1;
    while (end < rest_.size() && rest_[end] != rest_[0])
      end += rest_[end] == '\\' ? 2 : 1;
    if (end >= rest_.size()) Refuse("a string does not end");
    Add(Kind::kString, rest_.substr(1, end - 1));
    Skip(end + 1);
  }

  void ReadNumber() {
    // Returns the end of the digits at `start`, or 0 if there are none.
    const auto digits = [&](size_t start) -> size_t {
      if (start >= rest_.size() || !absl::ascii_isdigit(rest_[start])) return 0;
      return std::min(rest_.find_first_not_of("0123456789_", start),
                      rest_.size());
    };
    const auto is_one_of = [&](size_t at, std::string_view bytes) {
      return at < rest_.size() && absl::StrContains(bytes, rest_[at]);
    };
    const size_t integer_end = digits(0);
    size_t end = integer_end;
    // In `a.0.1`, each number is an index.
    if (rest_.data()[-1] != '.') {
      if (is_one_of(end, ".")) end = std::max(end, digits(end + 1));
      if (is_one_of(end, "eE"))
        end = std::max(end, digits(end + 1 + is_one_of(end + 1, "+-")));
    }
    Add(end == integer_end ? Kind::kInteger : Kind::kFloat, Skip(end));
  }

  const std::string_view source_;
  std::string_view rest_;
  int line_ = 1;
  std::vector<Token> tokens_;
};

// Removes an escape that gives a character by its number from `rest`, and
// appends the character. Returns false if the number is malformed.
bool TakeNumberedCharacter(std::string_view& rest, std::string& out) {
  const bool octal = absl::ascii_isdigit(rest[0]);
  const size_t most = octal ? 3 : rest[0] == 'x' ? 2 : rest[0] == 'u' ? 4 : 8;
  rest.remove_prefix(octal ? 0 : 1);
  uint32_t code = 0;
  const std::string_view digits = rest.substr(0, most);
  const size_t used =
      std::from_chars(digits.begin(), digits.end(), code, octal ? 8 : 16).ptr -
      digits.begin();
  rest.remove_prefix(used);
  if ((!octal && used != most) || code > 0x10FFFF ||
      !utf8proc_codepoint_valid(code)) {
    return false;
  }
  std::array<utf8proc_uint8_t, 4> bytes;
  out.append(bytes.data(),
             bytes.data() + utf8proc_encode_char(code, bytes.data()));
  return true;
}

}  // namespace

std::string NormalizeLineEnds(std::string_view source) {
  std::string text =
      absl::StrReplaceAll(source, {{"\r\n", "\n"}, {"\r", "\n"}});
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

std::vector<Token> Tokenize(std::string_view source) {
  return Lexer(source).Run();
}

std::string Unescape(const Token& token) {
  static constexpr std::string_view kLetters = "\\'\"abfnrtv";
  static constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
  std::string out;
  std::string_view rest = token.text;
  for (size_t at; (at = rest.find('\\')) != kNowhere;) {
    out += rest.substr(0, at);
    rest.remove_prefix(at + 1);
    if (const size_t letter = kLetters.find(rest[0]); letter != kNowhere) {
      out += kMeanings[letter];
      rest.remove_prefix(1);
    } else if (absl::StrContains("01234567xuUN", rest[0])) {
      if (!TakeNumberedCharacter(rest, out))
        Fail("line ", token.line, ": a string has a bad escape");
    } else if (!absl::ConsumePrefix(&rest, "\n")) {
      out += '\\';
    }
  }
  return out.append(rest);
}

}  // namespace traind::jinja
