#include "worker/data/formats/options.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "worker/data/formats/lines.h"

namespace traind {
namespace {

constexpr size_t kLetters = 26;

struct Option {
  std::string label, text;
  // Counts the empty options before it too.
  size_t index;
};

struct Options {
  // Names the column, or the first of them.
  std::string_view key;
  std::vector<Option> all;
  // Is true if the file has the options as numbers.
  bool numbers = false;
  size_t next_index = 0;
};

std::string LetterFor(size_t index) {
  return index < kLetters ? std::string(1, static_cast<char>('A' + index))
                          : absl::StrCat(index + 1);
}

// Returns false if the value is no text. Without a label, it takes a letter.
bool Add(std::string label, dom::element value, Options& options) {
  const size_t index = options.next_index++;
  if (value.is_null()) return true;
  absl::StatusOr<std::string> text =
      value.is_bool() ? ToJson(value) : TextOf(value, "");
  if (!text.ok()) return false;
  if (label.empty()) label = LetterFor(index);
  options.numbers |= value.is_number();
  options.all.push_back({std::move(label), *std::move(text), index});
  return true;
}

std::string LabelOf(simdjson::simdjson_result<dom::element> found) {
  dom::element label;
  return found.get(label) ? "" : TextOf(label, "").value_or("");
}

// Reads a list of texts, a list of {label, text}, ARC's {label: [], text: []},
// or a map from labels to texts.
bool AddList(const Unwrapped& given, Options& options) {
  if (const std::optional<dom::array> list = given.list()) {
    for (const dom::element entry : *list) {
      dom::element text = entry;
      if (entry.is_object() && entry["text"].get(text) &&
          entry["value"].get(text)) {
        return false;
      }
      std::string label = LabelOf(entry["label"]);
      if (label.empty()) label = LabelOf(entry["key"]);
      if (!Add(label, text, options)) return false;
    }
    return true;
  }
  const std::optional<dom::object> object = given.object();
  if (!object) return false;
  if (dom::array texts; !(*object)["text"].get(texts)) {
    for (const dom::element text : texts) {
      const std::string label =
          LabelOf((*object)["label"].at(options.next_index));
      if (!Add(label, text, options)) return false;
    }
    return true;
  }
  for (const auto [label, text] : *object) {
    if (label.size() > 2 || !Add(std::string(label), text, options))
      return false;
  }
  return true;
}

Options FromList(Fields& row, const Reading& reading) {
  for (Field* field : row.All(Use::kOptions)) {
    Options options{field->key};
    if (AddList(Unwrapped(field->value, reading), options) &&
        options.all.size() > 1) {
      field->read = true;
      return options;
    }
  }
  return {};
}

// Without an `answer`, the row is known to have options.
Options FromColumns(Fields& row, std::optional<std::string_view> answer) {
  auto columns = row.All(Use::kOption);
  Options options;
  for (const Field* column : columns) {
    if (IsBlankString(column->value)) continue;
    const char label = absl::ascii_toupper(Squeeze(column->key).back());
    if (options.all.empty()) options.key = column->key;
    const char first = absl::ascii_isalpha(label) ? 'A'
                       : options.all.empty()      ? label
                                                  : options.all[0].label[0];
    options.next_index = label - first;
    if (!Add({label}, column->value, options)) return {};
  }
  if (options.all.size() < 2 || !absl::StrContains("A01", options.all[0].label))
    return {};
  // Columns named `a` and `b` may as well be the numbers of a sum.
  const auto is_answer = [&](const Option& option) {
    return !answer || SameKey(option.label, *answer);
  };
  if (options.key == "a" && std::ranges::none_of(options.all, is_answer))
    return {};
  for (Field* column : columns) column->read = true;
  return options;
}

// Numbered options get letters if the answer is the letter of one.
void LetterIfAnsweredSo(std::string_view answer, Options& options) {
  const auto is_answer = [&](const Option& option) {
    return LetterFor(option.index) == answer;
  };
  if (!absl::ascii_isdigit(options.all[0].label[0]) ||
      std::ranges::none_of(options.all, is_answer) ||
      std::ranges::count(options.all, answer, &Option::text) > 0) {
    return;
  }
  for (Option& option : options.all) option.label = LetterFor(option.index);
}

absl::Status IndexToLabel(const Options& options, bool is_number,
                          Reading& reading, std::string& answer) {
  size_t index;
  if (!absl::SimpleAtoi(answer, &index) ||
      std::ranges::count(options.all, answer, &Option::label) > 0) {
    return absl::OkStatus();
  }
  const auto meant = std::ranges::find(options.all, index, &Option::index);
  // Beside numbered options, a number that is no label is not to be trusted.
  const bool numbered = absl::ascii_isdigit(options.all[0].label[0]);
  const bool is_index = meant != options.all.end() && !numbered;
  if (std::ranges::count(options.all, answer, &Option::text) > 0 &&
      (!is_index || !is_number || options.numbers)) {
    if (is_index) {
      reading.Remark(absl::StrCat(
          "has an answer that may be the text or the index of an option under ",
          Quoted(options.key),
          ", and is taken as its text; give answers as letters to be sure"));
    }
    return absl::OkStatus();
  }
  if (!is_index) {
    return Failure(
        "the answer is neither an option under ", Quoted(options.key),
        numbered ? " nor the number of one"
                 : " nor the index of one, counted from 0",
        "; give answers as letters, or list the options under columns.ignore");
  }
  reading.Remark(absl::StrCat(
      "has answers that are numbers, which are taken to count the options "
      "under ",
      Quoted(options.key),
      " from 0, so that 0 is trained as A; if that is wrong, give them as "
      "letters"));
  answer = meant->label;
  return absl::OkStatus();
}

// Returns true for a text such as "A) zinc" or "(a) zinc".
bool ShowsLabel(const Option& option) {
  const std::string_view text = absl::StripPrefix(option.text, "(");
  return absl::StartsWithIgnoreCase(text, option.label) &&
         text.size() > option.label.size() &&
         absl::StrContains(").:", text[option.label.size()]);
}

// Returns true if the question lists the option, and does not just use its
// words.
bool Lists(std::string_view question, const Option& option) {
  if (ShowsLabel(option)) return absl::StrContains(question, option.text);
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{". ", ") ", ": ", ".", ")"},
      [&](std::string_view mark) {
        return absl::StrContains(question,
                                 absl::StrCat(option.label, mark, option.text));
      });
}

// Returns the end of the options if `answer` names none of them.
std::vector<Option>::const_iterator FindAnswer(const std::vector<Option>& all,
                                               const std::string& answer) {
  if (const auto labelled = std::ranges::find(all, answer, &Option::label);
      labelled != all.end())
    return labelled;
  if (double number;
      absl::SimpleAtod(answer, &number) && number == std::floor(number)) {
    // A table may write 1 as 1.0. Numbered options go by their own numbers.
    return absl::ascii_isdigit(all[0].label[0])
               ? std::ranges::find(all, absl::StrCat(number), &Option::label)
               : std::ranges::find(all, number, [](const Option& option) {
                   return static_cast<double>(option.index);
                 });
  }
  if (const auto quoted = std::ranges::find(all, answer, &Option::text);
      quoted != all.end())
    return quoted;
  return std::ranges::find(all, absl::AsciiStrToUpper(answer), &Option::label);
}

}  // namespace

absl::Status ReadChoices(Fields& row, std::string_view answer_key,
                         const Reading& reading, Record& record) {
  const Field* field = row.Take(Use::kResponse);
  if (!field) return row.Missing(Use::kResponse, answer_key);
  ASSIGN_OR_RETURN(std::string answer, TextOf(field));
  absl::StripAsciiWhitespace(&answer);
  Options options = FromList(row, reading);
  if (options.all.empty()) options = FromColumns(row, std::nullopt);
  if (options.all.empty()) {
    return Failure(
        "expected a list of at least two texts under 'choices', or columns "
        "such as A, B and C");
  }
  LetterIfAnsweredSo(answer, options);
  const auto right = FindAnswer(options.all, answer);
  if (right == options.all.end()) {
    return Failure(Quoted(answer_key), " names none of the ",
                   options.all.size(),
                   " choices; give its index, counted from 0, or its letter");
  }
  record.right_choice = right - options.all.begin();
  for (Option& option : options.all) {
    if (option.text.empty())
      return Failure(Quoted(options.key), " has an empty choice");
    record.choices.push_back(std::move(option.text));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadOptions(Fields& row, Reading& reading,
                                        std::string_view question,
                                        bool is_number, std::string& answer) {
  Options options = FromList(row, reading);
  if (options.all.empty()) options = FromColumns(row, answer);
  if (options.all.empty()) return "";
  LetterIfAnsweredSo(answer, options);
  RETURN_IF_ERROR(IndexToLabel(options, is_number, reading, answer));
  if (std::ranges::all_of(options.all, [&](const Option& option) {
        return Lists(question, option);
      })) {
    return "";
  }
  const bool labelled = std::ranges::all_of(options.all, ShowsLabel);
  return absl::StrJoin(options.all, "\n",
                       [&](std::string* out, const Option& option) {
                         if (!labelled)
                           absl::StrAppend(out, option.label, ". ");
                         *out += option.text;
                       });
}

}  // namespace traind
