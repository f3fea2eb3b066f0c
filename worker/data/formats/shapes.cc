#include "worker/data/formats/shapes.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "worker/data/formats/conversations.h"
#include "worker/data/formats/fields.h"
#include "worker/data/formats/json_values.h"
#include "worker/data/formats/keys.h"
#include "worker/data/formats/lines.h"
#include "worker/data/formats/options.h"
#include "worker/data/formats/preferences.h"
#include "worker/data/formats/python_literal.h"
#include "worker/data/formats/row_templates.h"
#include "worker/data/formats/token_rows.h"
#include "worker/data/formats/turns.h"

namespace traind {
namespace {

using Skip = Record::Skip;

// An answer of one word and up to this many bytes may be the name of a class.
constexpr size_t kLongestClass = 24;

absl::Status ExplainSyntax(simdjson::error_code error, std::string_view json) {
  if (error == simdjson::UTF8_ERROR) return Failure(kNotUtf8);
  if (error == simdjson::CAPACITY) {
    return Failure("the record is over ", kMaxRecordBytes >> 20, " MiB");
  }
  if (error == simdjson::DEPTH_ERROR) {
    return Failure("the record is nested over ", kMaxRecordDepth, " deep");
  }
  json = absl::StripAsciiWhitespace(json);
  std::string_view hint = "check its quotes, commas and brackets";
  if (error == simdjson::STRING_ERROR)
    hint = "a string has a bad escape, or half of a surrogate pair";
  if (json.starts_with("```")) hint = "remove the Markdown fence";
  if (json.starts_with('#') || json.starts_with("//"))
    hint = "JSON has no comments";
  if (json.ends_with(',') || json.ends_with(",}"))
    hint = "remove the last comma";
  if (json.starts_with("{'"))
    hint = "it has Python's quotes; write it with json.dumps";
  return Failure("not valid JSON; ", hint);
}

bool Reads(const Vocabulary& words, std::string_view key) {
  if (words.templated.Has(key)) return true;
  return std::ranges::any_of(words.spellings, [&](const Spelling& spelling) {
    return words.Matches(key, spelling) &&
           (spelling.named || !words.Ignores(key));
  });
}

// Returns the warning about a column that holds something and is not read.
std::string DescribeUnread(std::string_view key) {
  const std::string word = Squeeze(key);
  const auto starts_with = [&](std::initializer_list<std::string_view> stems) {
    return std::ranges::any_of(
        stems, [&](std::string_view stem) { return word.starts_with(stem); });
  };
  std::string_view advice = "if it matters, name it under `columns`";
  if (starts_with({"image", "audio", "video", "pixelvalues"})) {
    advice = "traind trains on text only, so remove such records";
  } else if (word == "rejected" || word == "rejectedresponse") {
    advice =
        "only the other answer is trained, so set trainer.objective.type: dpo "
        "to learn from both, or remove the column";
  } else if (word == "split" || word == "dataset") {
    advice = "records of every split are trained, so separate them";
  } else if (starts_with({"label", "score", "rating", "reward", "rank"}) ||
             word.ends_with("weight")) {
    advice =
        "records count the same whatever it says, so remove any that it marks "
        "as bad";
  }
  return absl::StrCat("has the column ", Quoted(key), ", which is not read; ",
                      advice, ", or list it under `columns.ignore`");
}

// Returns true if the value only repeats a part of the record.
bool IsCopy(dom::element value, const Record& record) {
  const std::optional<std::string_view> text = StringOf(value);
  return text && (*text == record.text ||
                  std::ranges::any_of(record.turns, [&](const Turn& turn) {
                    return *text == turn.content || *text == turn.reasoning;
                  }));
}

v1::Columns WithTextAsMessages(v1::Columns columns) {
  columns.set_messages(columns.text());
  columns.clear_text();
  return columns;
}

}  // namespace

absl::StatusOr<v1::Columns> ChooseColumns(const v1::Columns& given,
                                          const std::vector<std::string>& keys,
                                          Purpose purpose) {
  return DetectColumns(given, keys, /*first_reader=*/false, purpose);
}

class RecordParser::Impl {
 public:
  Impl(const v1::SourceSpec& source, RowTemplates templates, Reading reading,
       Purpose purpose)
      : templates_(std::move(templates)),
        system_(source.system()),
        given_(templates_.AddMadeColumns(source.columns())),
        columns_(given_),
        purpose_(purpose),
        reading_(std::move(reading)),
        turns_(columns_, reading_) {
    // Should it fail, so will parsing.
    std::ignore = parser_.allocate(1 << 16, kMaxRecordDepth);
    if (NamesShape(columns_, purpose_)) Adopt(columns_);
  }

  const v1::Columns& columns() const { return columns_; }

  absl::StatusOr<v1::Columns> ColumnsOfHeader(
      const std::vector<std::string>& names) const {
    RETURN_IF_ERROR(templates_.CheckHeader(names));
    return ColumnsAmong(names);
  }

  absl::StatusOr<std::vector<std::string>> ReadSchema(
      const std::vector<std::string>& names) {
    ASSIGN_OR_RETURN(v1::Columns columns, ColumnsOfHeader(names));
    schema_ = names;
    // Only the first value can tell whether `text` holds turns.
    if (!row_ && !columns.text().empty() && !reading_.first_reader())
      columns = WithTextAsMessages(columns);
    const Vocabulary words = VocabularyOf(columns);
    std::vector<std::string> fetched;
    for (const std::string& name : names) {
      if (Reads(words, name)) {
        fetched.push_back(name);
      } else if (!words.Ignores(name) && !IsBookkeeping(name)) {
        reading_.Remark(DescribeUnread(name));
      }
    }
    return fetched;
  }

  absl::StatusOr<Record> Parse(std::string_view json) {
    if (json.empty()) return Record{.skip = Skip::kBlank};
    RETURN_IF_ERROR(Load(json));
    absl::StatusOr<Record> record(std::in_place);
    if (absl::Status fault = Read(*record); !fault.ok())
      record = std::move(fault);
    return record;
  }

 private:
  bool awaits_answer() const {
    return purpose_ == Purpose::kPrompts || purpose_ == Purpose::kChoices;
  }

  absl::StatusOr<v1::Columns> ColumnsAmong(
      const std::vector<std::string>& keys) const {
    return DetectColumns(given_, keys, reading_.first_reader(), purpose_,
                         templates_.Keys());
  }

  Vocabulary VocabularyOf(const v1::Columns& columns) const {
    Vocabulary words = RecordVocabulary(columns, reading_.first_reader());
    words.templated = templates_.Keys();
    return words;
  }

  absl::Status Read(Record& record) {
    const absl::Status fault =
        made_fault_.ok() ? ReadContents(record) : made_fault_;
    // A record that is marked as bad may well be broken too.
    if (!awaits_answer() && IsMarked(record)) {
      record = {.skip = Skip::kMarked};
    } else {
      RETURN_IF_ERROR(fault);
    }
    if (record.skip == Skip::kNo) {
      row_->ReportUnread([&](const Field& field) {
        if (IsCopy(field.value, record)) return false;
        reading_.Remark(DescribeUnread(field.key));
        return true;
      });
      ReportAsides(record);
      AddSystemPrompt(record);
    }
    record.remarks = reading_.TakeRemarks();
    return absl::OkStatus();
  }

  void AddSystemPrompt(Record& record) {
    if (system_.empty() || record.turns.empty() ||
        record.turns[0].role == Turn::Role::kSystem)
      return;
    if (record.as_text == Record::AsText::kAlways) {
      reading_.Remark(
          "has pairs of whole texts, which take no `system`; name their prompt "
          "under `columns.prompt`");
      return;
    }
    record.as_text = Record::AsText::kNever;
    record.turns.insert(record.turns.begin(), {Turn::Role::kSystem, system_});
  }

  // A prompt such as "Is this URL safe?" needs the column that it speaks of.
  void ReportAsides(const Record& record) {
    for (const Field* field : row_->All(Use::kAside)) {
      const absl::StatusOr<std::string> value = TextOf(field);
      const auto lacks_it = [&](const Turn& turn) {
        return turn.role == Turn::Role::kUser && turn.input.empty() &&
               absl::StrContainsIgnoreCase(turn.content,
                                           absl::StrCat(" ", field->key)) &&
               !(value.ok() && absl::StrContains(turn.content, *value));
      };
      if (!field->read && std::ranges::any_of(record.turns, lacks_it))
        reading_.Remark(DescribeUnread(field->key));
    }
  }

  void Adopt(const v1::Columns& columns) {
    columns_ = columns;
    row_.emplace(VocabularyOf(columns_));
  }

  // Parses the record, settles the columns, and binds `row_` to it.
  absl::Status Load(std::string_view json) {
    dom::element root;
    const auto parse = [&](std::string_view text) {
      return parser_.parse(text.data(), text.size()).get(root);
    };
    simdjson::error_code error = parse(json);
    std::optional<std::string> rewritten;
    if (error && json.starts_with("{'") && !reading_.first_reader()) {
      rewritten = PythonToJson(json);
      if (rewritten) error = parse(json = *rewritten);
    }
    if (error && (json.size() > kMaxRecordBytes || parse(QuoteNumbers(json))))
      return ExplainSyntax(error, json);
    dom::object object;
    if (root.get(object)) return Failure("expected a JSON object");
    // Each prompt may have either form.
    if (purpose_ == Purpose::kPrompts && !NamesShape(given_, purpose_))
      row_.reset();
    if (!row_ || may_hold_turns_) RETURN_IF_ERROR(Detect(object));
    ASSIGN_OR_RETURN(const std::optional<dom::object> made,
                     MakeColumns(object));
    row_->Bind(object, made);
    if (!HasFraction()) return absl::OkStatus();
    error = parse(QuoteNumbers(json));
    if (error || root.get(object)) return ExplainSyntax(error, json);
    row_->Bind(object, made);
    return absl::OkStatus();
  }

  // A fault of the record waits in `made_fault_`, as a flag may yet skip it.
  absl::StatusOr<std::optional<dom::object>> MakeColumns(dom::object row) {
    if (templates_.empty()) return std::nullopt;
    const absl::StatusOr<std::string> json =
        templates_.Render(row, schema_, reading_);
    made_fault_ = json.status();
    if (absl::IsResourceExhausted(made_fault_)) return made_fault_;
    if (!json.ok()) return std::nullopt;
    dom::object made;
    if (const simdjson::error_code error = made_parser_.parse(*json).get(made))
      return ExplainSyntax(error, *json);
    return made;
  }

  // Returns true if a number that may be read as text would not be printed as
  // it was written in the file.
  bool HasFraction() const {
    const auto is_text = [this](Use use) {
      return use == Use::kText || use == Use::kPrompt ||
             use == Use::kResponse || use == Use::kInput ||
             use == Use::kContext || use == Use::kSystem ||
             use == Use::kOption || use == Use::kReply || use == Use::kChosen ||
             (use == Use::kRejected && !columns_.rejected().empty());
    };
    return std::ranges::any_of(
        row_->matches(), [&](const Fields::Match& match) {
          return is_text(match.use) &&
                 row_->fields()[match.field].value.type() ==
                     dom::element_type::DOUBLE;
        });
  }

  absl::Status Detect(dom::object object) {
    if (!row_) {
      std::vector<std::string> keys = schema_;
      for (const auto [key, value] : object) keys.emplace_back(key);
      ASSIGN_OR_RETURN(const v1::Columns columns, ColumnsAmong(keys));
      Adopt(columns);
      may_hold_turns_ = !columns_.text().empty() && !reading_.first_reader();
      if (!may_hold_turns_) return absl::OkStatus();
    }
    const std::optional<dom::element> text = Find(object, {columns_.text()});
    if (!text || IsBlankString(*text)) return absl::OkStatus();
    may_hold_turns_ = false;
    if (HoldsTurns(*text)) Adopt(WithTextAsMessages(columns_));
    return absl::OkStatus();
  }

  bool HoldsTurns(dom::element value) {
    const std::optional<std::string_view> text = StringOf(value);
    if (text && !text->starts_with('[')) return false;
    return turns_.HoldsTurns(value, Unwrapped(value, reading_));
  }

  // Returns true if the record has the key, with no more than spaces under it.
  bool IsBlankUnder(Use use) {
    if (reading_.first_reader() || !row_->Has(use)) return false;
    const Field* field = row_->Take(use);
    return !field || IsBlankString(field->value);
  }

  absl::Status ReadContents(Record& record) {
    if (awaits_answer()) {
      RETURN_IF_ERROR(ReadConversationWith(nullptr, *row_, columns_, turns_,
                                           reading_, record));
      if (purpose_ == Purpose::kPrompts) return absl::OkStatus();
      return ReadChoices(*row_, columns_.response(), reading_, record);
    }
    if (purpose_ != Purpose::kExamples)
      return ReadPreference(*row_, columns_, turns_, reading_, record);
    const bool is_text = !columns_.text().empty();
    // Detection passes over blank texts before it finds turns among them.
    if (is_text
            ? IsBlankUnder(Use::kText)
            : columns_.messages() == "text" && IsBlankUnder(Use::kMessages)) {
      record.skip = Skip::kBlank;
      return absl::OkStatus();
    }
    if (is_text) return ReadText(record);
    if (columns_.input_ids().empty())
      return ReadConversation(*row_, columns_, turns_, reading_, record);
    RETURN_IF_ERROR(ReadTokenRow(*row_, columns_, reading_, record));
    if (record.input_ids.empty()) record.skip = Skip::kBlank;
    return absl::OkStatus();
  }

  absl::Status ReadText(Record& record) {
    const std::string& key = columns_.text();
    const Field* field = row_->Take(Use::kText);
    if (!field) return row_->Missing(Use::kText, key);
    if (!reading_.first_reader() && HoldsTurns(field->value)) {
      const std::string advice = absl::StrCat(
          "to read them as a chat, set `columns: {messages: ", key, "}`");
      if (!field->value.is_string())
        return Failure("'", key, "' is a list of turns; ", advice);
      reading_.Remark(absl::StrCat("has turns under '", key,
                                   "', which are trained as a text; ", advice));
    }
    ASSIGN_OR_RETURN(record.text, TextOf(field));
    return record.text.empty() ? Failure("'", key, "' is empty")
                               : absl::OkStatus();
  }

  // Returns true if a flag says that the record must not be trained.
  bool IsMarked(const Record& record) {
    if (!row_->has_flags()) return false;
    const std::string_view answer =
        record.turns.empty()
            ? ""
            : absl::StripSuffix(record.turns.back().content, ".");
    // In TRL's layout, `label` always judges the answer. Elsewhere it may be a
    // class, which the answer then puts into a word.
    const bool judges = SameKey(columns_.response(), "completion");
    bool marked = false;
    const auto apply = [&](Field& flag, bool trains) {
      if (!judges && SameKey(flag.key, "label") &&
          TruthOfWord(answer) == trains)
        return;
      flag.read = true;
      if (trains) return;
      marked = true;
      const bool judges_answers =
          SameKey(flag.key, "label") || SameKey(flag.key, "kto_tag");
      reading_.Remark(absl::StrCat(
          "has records that ", Quoted(flag.key),
          " marks as not to be learned, which are skipped; if it means "
          "something else, list it under `columns.ignore`",
          judges_answers ? "; trainer.objective.type: kto learns from them"
                         : ""));
    };
    ForEachFlag(*row_, apply);
    if (!judges && answer.size() <= kLongestClass &&
        !absl::StrContains(answer, ' '))
      return marked;
    for (Field* flag : row_->All(Use::kApproved)) {
      if (!SameKey(flag->key, "label")) continue;
      const std::string number = TextOf(flag).value_or("");
      if (const auto truth = TruthOf(flag->value, /*numbers=*/true);
          truth || number == "-1")
        apply(*flag, truth.value_or(false));
    }
    return marked;
  }

  const RowTemplates templates_;
  const std::string system_;
  const v1::Columns given_;
  v1::Columns columns_;
  const Purpose purpose_;
  Reading reading_;
  TurnReader turns_;
  dom::parser parser_{kMaxRecordBytes};
  dom::parser made_parser_{kMaxRecordBytes};
  absl::Status made_fault_;
  // Is set once the columns are known.
  std::optional<Fields> row_;
  // Is true while `text` has been detected, but has only been blank.
  bool may_hold_turns_ = false;
  // Lists all columns of a file that hands over only some.
  std::vector<std::string> schema_;
};

absl::StatusOr<RecordParser> RecordParser::Create(const v1::SourceSpec& source,
                                                  bool first_reader,
                                                  bool json_answers,
                                                  Purpose purpose) {
  ASSIGN_OR_RETURN(RowTemplates templates, RowTemplates::Parse(source));
  return RecordParser(
      std::make_unique<Impl>(source, std::move(templates),
                             Reading(first_reader, json_answers), purpose));
}

RecordParser::RecordParser(std::unique_ptr<Impl> impl)
    : impl_(std::move(impl)) {}
RecordParser::RecordParser(RecordParser&&) noexcept = default;
RecordParser::~RecordParser() = default;

absl::Status RecordParser::CheckHeader(
    const std::vector<std::string>& names) const {
  return impl_->ColumnsOfHeader(names).status();
}

absl::StatusOr<std::vector<std::string>> RecordParser::ReadSchema(
    const std::vector<std::string>& names) {
  return impl_->ReadSchema(names);
}

absl::StatusOr<Record> RecordParser::Parse(std::string_view json) {
  return impl_->Parse(json);
}

v1::Columns RecordParser::columns() const {
  v1::Columns columns = impl_->columns();
  if (IsMade(columns.prompt())) columns.clear_prompt();
  if (IsMade(columns.response())) columns.clear_response();
  return columns;
}

}  // namespace traind
