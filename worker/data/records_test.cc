#include "worker/data/records.h"

#include "absl/strings/str_join.h"
#include "common/test_util.h"

namespace traind {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// Each record as "prompt|text", or as its error.
std::vector<std::string> Read(const std::string& name,
                              const std::string& contents,
                              const std::string& sample = "") {
  v1::SourceSpec source;
  source.set_path(name);
  source.set_sample(sample);
  std::vector<std::string> seen;
  const auto visit = [&](const absl::StatusOr<Record>& record) {
    seen.push_back(record.ok() ? absl::StrCat(record->prompt, "|", record->text)
                               : std::string(record.status().message()));
    return absl::OkStatus();
  };
  EXPECT_EQ(ReadRecords(source, Unwrap(DetectFormat(name, contents)), contents,
                        visit),
            absl::OkStatus());
  return seen;
}

TEST(RecordsTest, ReadsJsonLinesAsPeopleSaveThem) {
  for (const char* contents : {
           R"({"prompt": "q", "response": "4"})",
           R"({"prompt": "q", "completion": "4", "id": null})",
           R"({"question": "q", "answer": 4})",
           R"({" Prompt": "q", "RESPONSE ": "4"})",
           "\xEF\xBB\xBF\r\n{\"prompt\": \"q\", \"response\": \"4\"}\r\n \r\n",
       }) {
    EXPECT_THAT(Read("a.jsonl", contents), ElementsAre("q|4")) << contents;
  }
}

TEST(RecordsTest, ABadRecordGivesItsFileLineAndReason) {
  EXPECT_THAT(
      Read("a.jsonl",
           "{\"x\": 1}\n{\"text\": \"ok\"}\n\n{\"text\": "
           "\"cut\n[1]\n{\"text\": null}\n"
           "{\"text\": \"\"}\n{\"text\": \"\xE9\"}\n{\"y\": 1}"),
      ElementsAre(HasSubstr("a.jsonl:1: expected prompt and response"), "|ok",
                  HasSubstr("a.jsonl:4: not valid JSON"),
                  "a.jsonl:5: expected a JSON object",
                  "a.jsonl:6: 'text' is not text", "a.jsonl:7: 'text' is empty",
                  HasSubstr("a.jsonl:8: not valid UTF-8"),
                  "a.jsonl:9: 'text' is missing; the keys are [y]"));
}

TEST(RecordsTest, UsualSlipsInJsonAreNamed) {
  EXPECT_THAT(Read("a.jsonl", "```json\n// note\n{\"text\": \"a\"},"),
              ElementsAre(HasSubstr("fence"), HasSubstr("comments"),
                          HasSubstr("comma")));
}

TEST(RecordsTest, ATextFileIsOneDocumentOrOneAParagraph) {
  for (const char* contents : {"a\nb\n\n\nc\n",
                               "\xEF\xBB\xBF"
                               "a\r\nb\r\n\r\n\r\nc\r\n",
                               "a\rb\r\r\rc\r"}) {
    EXPECT_THAT(Read("a.txt", contents), ElementsAre("|a\nb\n\n\nc\n"));
    EXPECT_THAT(Read("a.txt", contents, "document"),
                ElementsAre("|a\nb", "|c"));
  }
}

TEST(RecordsTest, ALongTextComesInPiecesCutBetweenWords) {
  std::string text;
  while (text.size() < 3 << 20) text += "one two  three\n\n";
  std::vector<std::string> pieces = Read("a.txt", text);
  ASSERT_GT(pieces.size(), 2);
  EXPECT_TRUE(pieces[1].starts_with("| two"));
  for (std::string& piece : pieces) piece.erase(0, 1);
  EXPECT_TRUE(absl::StrJoin(pieces, "") == text);
}

TEST(RecordsTest, NamesAFormatThatItCannotRead) {
  EXPECT_THAT(DetectFormat("a.CSV", "a,b").status(), FailsWith(".csv files"));
  EXPECT_THAT(DetectFormat("a.json", " [{}]").status(),
              FailsWith("JSON array"));
  EXPECT_THAT(DetectFormat("a.txt", "\xFF\xFEx").status(), FailsWith("UTF-16"));
}

}  // namespace
}  // namespace traind
