#include "absl/strings/str_join.h"
#include "common/testing/test_util.h"
#include "google/protobuf/text_format.h"
#include "worker/data/formats/files.h"

namespace traind {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

std::string Show(const std::vector<Turn>& turns) {
  return absl::StrJoin(turns, "", [](std::string* shown, const Turn& turn) {
    absl::StrAppend(shown, std::string(1, "suat"[static_cast<int>(turn.role)]),
                    "(", turn.content, turn.input.empty() ? "" : "+",
                    turn.input, ")");
  });
}

// Shows each record as "PROMPT > CHOSEN | REJECTED", or its fault. A "!" marks
// a text, and a "?" one that a template may take.
std::string Read(const std::string& contents,
                 Purpose purpose = Purpose::kPreferences,
                 const std::string& columns = "",
                 const char* name = "a.jsonl") {
  v1::SourceSpec source;
  if (!columns.empty()) {
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(
        columns, source.mutable_columns()));
  }
  std::vector<std::string> shown;
  const auto visit = [&](Place /*place*/,
                         const absl::StatusOr<Record>& record) {
    shown.push_back(
        !record.ok()
            ? std::string(record.status().message())
            : absl::StrCat(Show(record->turns), " > ", Show(record->chosen),
                           " | ", Show(record->rejected),
                           record->as_text == Record::AsText::kNever    ? ""
                           : record->as_text == Record::AsText::kAlways ? "!"
                                                                        : "?",
                           absl::StrJoin(record->remarks, "")));
    return absl::OkStatus();
  };
  const absl::StatusOr<v1::Columns> read = ReadRecords(
      name, contents, source, visit, /*first_reader=*/false, purpose);
  if (!read.ok()) return std::string(read.status().message());
  const std::vector<std::string> first = std::exchange(shown, {});
  // A job records the columns, and must read the same records with them. Those
  // of prompts are not recorded, as each row may have its own.
  if (purpose != Purpose::kPrompts) *source.mutable_columns() = *read;
  EXPECT_TRUE(ReadRecords(name, contents, source, visit, false, purpose).ok());
  EXPECT_EQ(shown, first);
  return absl::StrJoin(first, "\n");
}

constexpr char kQ[] = R"({"role": "user", "content": "q"})";
constexpr char kGood[] = R"({"role": "assistant", "content": "good"})";
constexpr char kBad[] = R"({"role": "assistant", "content": "bad"})";

TEST(PreferencesTest, EveryFormOfAPairGivesTheSameTurns) {
  for (
      const std::string& row :
      {absl::StrCat(R"({"prompt": [)", kQ, R"(], "chosen": [)", kGood,
                    R"(], "rejected": [)", kBad, "]}"),
       absl::StrCat(R"({"chosen": [)", kQ, ",", kGood, R"(], "rejected": [)",
                    kQ, ",", kBad, "]}"),
       absl::StrCat(R"({"prompt": "q", "chosen": [)", kQ, ",", kGood,
                    R"(], "rejected": [)", kQ, ",", kBad, "]}"),
       absl::StrCat(R"({"messages": [)", kQ, ",", kGood,
                    R"(], "chosen": "good", "rejected": "bad"})"),
       std::string(
           R"({"instruction": "q", "input": "", "chosen": "good", "rejected": "bad"})"),
       std::string(
           R"({"Question": "q", "Chosen": "good", "Rejected": "bad", "id": 1})"),
       std::string(R"({"conversations": [{"from": "human", "value": "q"}], )"
                   R"("chosen": {"from": "gpt", "value": "good"}, )"
                   R"("rejected": {"from": "gpt", "value": "bad"}})")}) {
    EXPECT_EQ(Read(row, Purpose::kPairs), "u(q) > a(good) | a(bad)") << row;
  }
  EXPECT_EQ(Read("question,chosen,rejected\nq,good,bad\n", Purpose::kPairs, "",
                 "a.csv"),
            "u(q) > a(good) | a(bad)");
  EXPECT_EQ(Read(R"({"x": "q", "y": 1.50, "z": ""})", Purpose::kPairs,
                 "prompt: 'x' chosen: 'y' rejected: 'z'"),
            "u(q) > a(1.50) | a()");
}

TEST(PreferencesTest, EarlierTurnsBelongToThePrompt) {
  EXPECT_EQ(
      Read(R"({"system": "s", "history": [["h", "i"]], "instruction": "q", )"
           R"("input": "n", "chosen": "good", "rejected": "bad"})"),
      "s(s)u(h)a(i)u(q+n) > a(good) | a(bad)");
  const std::string start = absl::StrCat("[", kQ, ",", kBad, ",", kQ, ",");
  EXPECT_EQ(Read(absl::StrCat(R"({"chosen": )", start, kGood,
                              R"(], "rejected": )", start, kGood, "]}")),
            "u(q)a(bad)u(q) > a(good) | a(good)");
}

TEST(PreferencesTest, TextsAreSplitWhereTheyPart) {
  EXPECT_EQ(Read(R"({"prompt": "q", "chosen": " good", "rejected": " bad"})"),
            "u(q) > a( good) | a( bad)?");
  EXPECT_EQ(Read(R"({"chosen": "It is blue", "rejected": "It is green"})"),
            "u(It is) > a( blue) | a( green)!");
  EXPECT_EQ(Read(R"({"chosen": "Grüße", "rejected": "Größe"})"),
            "u(Gr) > a(üße) | a(öße)!");
  EXPECT_THAT(
      Read(
          R"({"prompt": "Why?", "chosen": "Why? So.", "rejected": "Why? No."})"),
      AllOf(HasSubstr("a( So.) | a( No.)"), HasSubstr("only once")));
}

TEST(PreferencesTest, ALabelJudgesTheLastAnswer) {
  EXPECT_EQ(Read(R"({"prompt": "q", "completion": "good", "label": true})"
                 "\n"
                 R"({"prompt": "q", "completion": "bad", "label": 0})"),
            "u(q) > a(good) | ?\nu(q) >  | a(bad)?");
  EXPECT_EQ(Read(R"({"instruction": "q", "output": "bad", "kto_tag": false})"),
            "u(q) >  | a(bad)");
  EXPECT_EQ(Read(absl::StrCat(R"({"messages": [)", kQ, ",", kGood, ",", kQ, ",",
                              kBad, R"(], "label": "False"})")),
            "u(q)a(good)u(q) >  | a(bad)");
}

TEST(PreferencesTest, ABadRecordNamesItsFault) {
  const std::pair<std::string, const char*> cases[] = {
      {R"({"prompt": "q", "chosen": "good", "rejected": null})",
       "'rejected' is not text"},
      {R"({"chosen": "good", "rejected": "bad"})", "no prompt in common"},
      {absl::StrCat(R"({"chosen": [)", kQ, ",", kGood, R"(], "rejected": [)",
                    kBad, "]}"),
       "an answer to the same prompt"},
      {R"({"prompt": "q", "completion": "a", "label": 0.5})",
       "neither true nor false"},
      {absl::StrCat(R"({"messages": [)", kQ, R"(], "label": true})"),
       "end with an answer"}};
  for (const auto& [row, message] : cases)
    EXPECT_THAT(Read(row), HasSubstr(message));
}

TEST(PreferencesTest, AFileOfAnotherKindNamesItsObjective) {
  constexpr char kLabelled[] =
      R"({"prompt": "q", "completion": "a", "label": false})";
  EXPECT_THAT(Read(kLabelled, Purpose::kPairs), HasSubstr("type: kto"));
  EXPECT_THAT(Read(kLabelled, Purpose::kExamples), HasSubstr("type: kto"));
  EXPECT_THAT(Read(R"({"prompt": "q", "chosen": "a", "rejected": "b"})",
                   Purpose::kExamples),
              HasSubstr("type: dpo"));
  for (const Purpose purpose : {Purpose::kPairs, Purpose::kPreferences}) {
    EXPECT_THAT(Read(R"({"prompt": "q", "response": "a"})", purpose),
                HasSubstr("type: sft"));
    EXPECT_THAT(Read(R"({"text": "a", "label": 1})", purpose),
                HasSubstr("type: sft"));
    EXPECT_THAT(Read("question,answer\nq,a\n", purpose, "", "a.csv"),
                HasSubstr("type: sft"));
    EXPECT_THAT(Read("Once.", purpose, "", "a.txt"), HasSubstr("type: sft"));
    EXPECT_THAT(Read(R"({"a": 1})", purpose),
                AllOf(HasSubstr("`columns`"), Not(HasSubstr("type:"))));
  }
}

TEST(PromptsTest, AnAnswerAtTheEndIsLeftOut) {
  EXPECT_EQ(Read(absl::StrCat(R"({"messages": [)", kQ, ",", kBad, ",", kQ, ",",
                              kGood, "]}"),
                 Purpose::kPrompts),
            "u(q)a(bad)u(q) >  | ");
  EXPECT_EQ(Read(R"({"system": "s", "prompt": "q"})", Purpose::kPrompts),
            "s(s)u(q) >  | ");
  EXPECT_THAT(Read(R"({"text": "q"})", Purpose::kPrompts),
              HasSubstr("prompt or messages"));
}

TEST(PromptsTest, EachRowMayHaveEitherKey) {
  EXPECT_EQ(Read(absl::StrCat(R"({"prompt": "p"})", "\n", R"({"messages": [)",
                              kQ, "]}\n", R"({"prompt": "r"})"),
                 Purpose::kPrompts),
            "u(p) >  | \nu(q) >  | \nu(r) >  | ");
}

}  // namespace
}  // namespace traind
