#include <random>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/testing/test_util.h"
#include "worker/data/formats/encoding.h"
#include "worker/data/formats/files.h"

namespace traind {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// A text as it is. A turn is its role's initial, in capitals if it is trained,
// and what it holds.
std::string Show(const Record& record) {
  if (record.skip != Record::Skip::kNo) return "skipped";
  std::string shown = record.text + absl::StrJoin(record.tools, "");
  const auto show_call = [](std::string* out, const ToolCall& call) {
    absl::StrAppend(out, call.name, call.arguments, call.id);
  };
  for (const Turn& turn : record.turns) {
    absl::StrAppend(
        &shown,
        turn.trained ? "A"
                     : std::string(1, "suat"[static_cast<int>(turn.role)]),
        "(", turn.content, turn.input.empty() ? "" : "+", turn.input,
        absl::StrJoin(turn.tool_calls, "", show_call), ")");
  }
  return shown;
}

// Each record, or "LINE: fault"; then the error that ended the reading, if any.
std::vector<std::string> Read(const std::string& name,
                              const std::string& contents,
                              const v1::SourceSpec& source = {}) {
  std::vector<std::string> seen;
  const auto visit = [&](Place place, const absl::StatusOr<Record>& record) {
    seen.push_back(record.ok() ? Show(*record)
                               : absl::StrCat(place.line, ": ",
                                              record.status().message()));
    return absl::OkStatus();
  };
  const absl::Status status =
      ReadRecords(name, contents, source, visit).status();
  if (!status.ok()) seen.emplace_back(status.message());
  return seen;
}

TEST(RecordsTest, ReadsEveryShapeOfAnExchange) {
  for (
      const char* contents : {
          R"({"prompt": "q", "response": "4"})",
          R"({"prompt": "q", "completion": "4", "id": null})",
          R"({"question": "q", "answer": 4})",
          R"({" Prompt": "q", "RESPONSE ": "4"})",
          R"({"instruction": "q", "input": "", "output": "4", "text": "both"})",
          R"({"instruction": "q", "response": "4", "history": [], "system": null})",
          R"({"messages": [{"role": "User ", "content": [{"type": "text", "text": "q"}]}, {"role": "assistant", "content": 4}]})",
          R"({"conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "4"}], "tools": "[]"})",
          R"({"prompt": [{"role": "user", "content": "q"}], "completion": [{"role": "assistant", "content": "4"}]})",
      }) {
    EXPECT_THAT(Read("a.jsonl", contents), ElementsAre("u(q)A(4)")) << contents;
  }
}

TEST(RecordsTest, KeepsInputsHistoriesToolsAndWeights) {
  EXPECT_THAT(
      Read(
          "a.json",
          R"({"instruction": "q", "input": "i", "output": "r", "system": "s", "history": [["a", "b"]]})"),
      ElementsAre("s(s)u(a)A(b)u(q+i)A(r)"));
  EXPECT_THAT(Read("a.json", R"({"tools": [{"n": 1}], "messages": [
      {"role": "assistant", "content": "hi", "weight": 0},
      {"role": "assistant", "content": null, "tool_calls":
          [{"id": "1", "function": {"name": "f", "arguments": "{\"x\": 1}"}}]},
      {"role": "tool", "content": "2"},
      {"from": "function_call", "value": "[{\"name\": \"g\"}]"}, {"from": "observation", "value": "3"}]})"),
              ElementsAre(R"({"n":1}a(hi)A(f{"x":1}1)t(2)A(g{})t(3))"));
}

TEST(RecordsTest, ReadsParquetAsPyArrowWritesIt) {
  const std::string exchanges =
      Unwrap(ReadFile("worker/data/formats/testdata/exchanges.parquet"));
  EXPECT_THAT(Read("no-extension", exchanges),
              ElementsAre("s(s)u(a)A(1.0)", "u(b\"\n)A(2.5)",
                          "3: 'answer' is not text"));
  const std::vector<std::string> chats =
      Read("a.parquet",
           Unwrap(ReadFile("worker/data/formats/testdata/chats.parquet")));
  EXPECT_EQ(chats, std::vector<std::string>(70, R"(u(é)A(f{"x":1}g{})a(no))"));

  v1::SourceSpec source;
  source.mutable_columns()->set_text("body");
  EXPECT_THAT(Read("a.parquet", exchanges, source),
              ElementsAre(HasSubstr("a.parquet: 'body' is missing; the keys")));
  for (size_t size = 0; size < exchanges.size(); size += 37) {
    EXPECT_THAT(Read("a.parquet", exchanges.substr(0, size)),
                ElementsAre(HasSubstr("a.parquet: not readable as Parquet")));
  }
}

TEST(RecordsTest, EveryLayoutGivesTheSameRecords) {
  const std::pair<const char*, std::string> files[] = {
      {"a.json", "\n{\"text\": \"a,\\\"}\"}\n \n{\"text\": \"b\\nc\"}\n"},
      {"a.jsonl", "[{\"text\": \"a,\\\"}\"}, {\"text\": \"b\\nc\"}]"},
      {"a", "[\n  {\"text\": \"a,\\\"}\"},\n  {\n\"text\": \"b\\nc\"},\n]\n"},
      {"a.txt", "{\n \"text\": \"a,\\\"}\"\n}\n{\n \"text\": \"b\\nc\"\n}"},
      {"a.CSV", "id,text\n1,\"a,\"\"}\"\n\n,\n2, \"b\nc\" \n"},
      {"a.csv", "My data, of 2024\n\nText ;id\na,\"};1\n\"b\nc\";\n"},
      {"a.csv", "sep=|\ntext|id\na,\"}|1\ntext|id\n\"b\nc\"|2"},
      {"a.csv", "id; text\n1; a,\"}\n2; \"b\nc\"\n"},
      {"a.tsv", "\ttext\n0\ta,\"}\n1\t\"b\nc\"\n"}};
  for (const auto& [name, contents] : files) {
    for (const char* end : {"\n", "\r\n", "\r"}) {
      for (const char* mark : {"", "\xEF\xBB\xBF"}) {
        EXPECT_THAT(
            Read(name, mark + absl::StrReplaceAll(contents, {{"\n", end}})),
            ElementsAre("a,\"}", "b\nc"))
            << contents;
      }
    }
  }
}

TEST(RecordsTest, AnyCellsSurviveATable) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    const char* delimiter = std::array{",", ";", "\t"}[trial % 3];
    std::string table = absl::StrCat("prompt", delimiter, "response\n");
    std::vector<std::string> expected;
    for (int row = 0; row < 3; ++row) {
      std::string cells[2] = {"", "x"};
      for (std::string& cell : cells) {
        while (random() % 6 != 0)
          cell.insert(0, 1, "a ,;\t\"\n\\"[random() % 8]);
        // With a line end, a tab in TSV is refused as ambiguous.
        if (*delimiter == '\t') std::erase(cell, '\t');
        absl::StrAppend(&table, "\"",
                        absl::StrReplaceAll(cell, {{"\"", "\"\""}}), "\"",
                        &cell == cells ? delimiter : "\n");
      }
      expected.push_back(absl::StrCat("u(", cells[0], ")A(", cells[1], ")"));
    }
    ASSERT_EQ(Read("a.csv", table), expected) << table;
  }
}

TEST(RecordsTest, ATableThatCouldBeMisreadIsRefused) {
  const std::tuple<const char*, const char*, const char*> cases[] = {
      {"a.csv", "id,type,body\n1,text,a\n2,text,b\n", "1: in the header"},
      {"a.tsv", "text\tid\n\"a\t1\nb\"\t2\n", "2: a quote opens here"},
      {"a.csv", "instruction,output,input\na, b,c,\n", "2: the row has more"},
      {"a.csv", "prompt,response\nPrompt, Response\nresponse,prompt\n",
       "3: a second header"},
      {"a.csv", "instruction,output,history\na,b,c\n", "2: 'history'"}};
  for (const auto& [name, contents, fault] : cases) {
    EXPECT_THAT(Read(name, contents), ElementsAre(HasSubstr(fault)));
  }
}

TEST(RecordsTest, AContextIsNeverLost) {
  EXPECT_THAT(
      Read("a.json", R"({"question": "q", "context": "c", "answer": "a"})"),
      ElementsAre("u(q+c)A(a)"));
  EXPECT_THAT(Read("a.json", R"([{"instruction": "q", "output": "a"},
      {"instruction": "q", "context": "c", "output": "a"}])"),
              ElementsAre("u(q)A(a)", "u(q+c)A(a)"));
}

TEST(RecordsTest, NoPartOfAPromptDependsOnTheFirstRecord) {
  EXPECT_THAT(
      Read("a.jsonl", R"({"prompt": "q", "response": "r"}
{"prompt": "q", "response": "r", "input": "i"}
{"prompt": "q", "response": "r", "input": "", "context": "c"}
{"prompt": "q", "response": "r", "input": "i", "context": "c"})"),
      ElementsAre("u(q)A(r)", "u(q+i)A(r)", "u(q+c)A(r)", "u(q+i\n\nc)A(r)"));
}

TEST(RecordsTest, KeysThatMeanSomethingElseCanBeIgnored) {
  const char* table = "q,a,system,tools,history\nq,a,Linux,hammer,long\n";
  v1::SourceSpec source;
  source.mutable_columns()->set_prompt("q");
  source.mutable_columns()->set_response("a");
  for (const char* key : {"tools", "history"}) {
    EXPECT_THAT(Read("a.csv", table, source),
                ElementsAre(testing::ContainsRegex(
                    absl::StrCat(key, ".*columns.ignore"))));
    source.mutable_columns()->add_ignore(key);
  }
  source.mutable_columns()->add_ignore("system");
  EXPECT_THAT(Read("a.csv", table, source), ElementsAre("u(q)A(a)"));
}

TEST(RecordsTest, ACellMayHoldTurnsOrAHistory) {
  EXPECT_THAT(Read("a.tsv",
                   "prompt\tcompletion\thistory\n"
                   R"([{"role": "user", "content": "q"}])"
                   "\t"
                   R"([{"role": "assistant", "content": "r"}])"
                   "\t"
                   R"([["a", "b"]])"
                   "\nq\t"
                   R"([{"role": "cook"}])"
                   "\t\n"),
              ElementsAre("u(a)A(b)u(q)A(r)", R"(u(q)A([{"role": "cook"}]))"));
}

TEST(RecordsTest, ANumberStaysAsItWasTyped) {
  for (const std::string number :
       {"3.10", "1e3", "-0.00001", "123456789012345678901234567890"}) {
    EXPECT_THAT(Read("a.jsonl", R"({"question": "\": 1.0", "answer": )" +
                                    number + R"(, "score": [NaN, 1.5]})"),
                ElementsAre("u(\": 1.0)A(" + number + ")"));
  }
}

TEST(RecordsTest, UnusualLayoutsGiveTheSameRecords) {
  for (
      const auto& [name, contents] :
      {std::pair(
           "a.json",
           "{\"question\": \"q\", \"answer\": \"a\\nb\", \"x\": [\n{}\n]}"),
       {"a.json",
        R"({"messages": [{"role": "system", "content": null}, {"role": "user", "content": "q"}, {"role": "assistant", "content": "a\nb"}]})"},
       {"a.csv", "Questions, March\nquestion,answer\nq,\"a\nb\"\n"},
       {"a.csv", "question,answer\rq,\"a\nb\"\r"}}) {
    EXPECT_THAT(Read(name, contents), ElementsAre("u(q)A(a\nb)")) << contents;
  }
  EXPECT_THAT(Read("a.json", "{\"text\": \"a\"}\n{\n\"text\": \"b\"\n}"),
              ElementsAre("a", "b"));
  EXPECT_THAT(Read("a.csv", "Title\ntext\na\n"),
              ElementsAre(HasSubstr("if line 2 is the header")));
}

TEST(RecordsTest, ColumnsNameOtherKeys) {
  v1::SourceSpec source;
  source.mutable_columns()->set_messages("chat");
  EXPECT_THAT(
      Read("a.csv",
           "chat\n\"[{\"\"role\"\": \"\"gpt\"\", \"\"content\"\": "
           "\"\"a\"\"}]\"\n[1",
           source),
      ElementsAre("A(a)", HasSubstr("3: 'chat' is not a list of turns")));
  EXPECT_THAT(Read("a.csv", "talk,id\n", source),
              ElementsAre("a.csv:1: in the header: 'chat' is missing; the keys "
                          "are [talk, id]"));
}

TEST(RecordsTest, ABadRecordGivesItsLineAndReason) {
  EXPECT_THAT(
      Read("a.jsonl",
           "{\"x\": 1}\n{\"text\": \"ok\"}\n\n{\"text\": "
           "\"cut\n[1]\n{\"text\": null}\n"
           "{\"text\": \"\"}\n{\"text\": \"\xE9\"}\n{\"y\": 1}"),
      ElementsAre(HasSubstr("1: expected prompt and response"), "ok",
                  HasSubstr("4: not valid JSON"), "5: expected a JSON object",
                  "skipped", "skipped", HasSubstr("8: not valid UTF-8"),
                  "9: 'text' is missing; the keys are [y]"));
  EXPECT_THAT(Read("a.jsonl", "```json\n// note\n{\"text\": \"a\"},"),
              ElementsAre(HasSubstr("fence"), HasSubstr("comments"),
                          HasSubstr("comma")));
  EXPECT_THAT(Read("a.jsonl", "{\"text\": \"cut\n{\"text\": \"a\"}"),
              ElementsAre(HasSubstr("1: not valid JSON"), "a"));
  EXPECT_THAT(Read("a.csv", "text,id\na,b,c\na\n\"a\"b,c\n"),
              ElementsAre(HasSubstr("2: the row has more"),
                          HasSubstr("3: the row has fewer"),
                          HasSubstr("a.csv:4: a quoted cell")));
  EXPECT_THAT(Read("a.csv", "text,text\n"),
              ElementsAre(HasSubstr("two columns")));
  const std::pair<const char*, const char*> turns[] = {
      {R"({"role": "judge", "content": "a"})", "unknown role 'judge'"},
      {R"({"role": "user", "words": "a"})", "no content"},
      {R"({"role": "assistant", "content": ""})", "is empty"},
      {R"({"role": "user", "content": [{"image_url": "a"}]})", "is not text"},
      {R"({"role": "gpt", "content": "a", "weight": 0.5})", "neither 0 nor 1"},
      {R"({"role": "gpt", "tool_calls": [{}]})", "no name"},
      {R"({"role": "user", "tool_calls": [{"name": "f"}]})",
       "only the assistant"},
      {R"({"role": "function_call", "value": "f 1"})", "call is not JSON"},
      {R"({"role": "gpt", "tool_calls": {"name": "f", "arguments": "{x"}})",
       "arguments are not JSON"}};
  for (const auto& [turn, fault] : turns) {
    EXPECT_THAT(Read("a.json", absl::StrCat(R"({"messages": [)", turn, "]}")),
                ElementsAre(HasSubstr(fault)));
  }
}

TEST(RecordsTest, AnArrayThatIsCutAnywhereIsRefused) {
  const std::string whole = "[{\"text\": \"a\"},\n{\"text\": \"b\"}]";
  for (size_t size = 1; size < whole.size(); ++size) {
    EXPECT_THAT(Read("a.json", whole.substr(0, size)).back(),
                HasSubstr("does not end"));
  }
}

TEST(RecordsTest, RecordsBeyondTheLimitsAreRefused) {
  EXPECT_THAT(Read("a.jsonl", "{\"text\": " + std::string(200, '[') +
                                  std::string(200, ']') + "}"),
              ElementsAre(HasSubstr("nested over 128")));
  const std::string huge(kMaxRecordBytes, 'a');
  EXPECT_THAT(
      Read("a.jsonl", "{\"text\": \"a\"}\n{\"text\": \"" + huge + "\"}"),
      ElementsAre("a", HasSubstr("over 64 MiB")));
}

TEST(RecordsTest, ATextFileIsOneDocumentOrOneAParagraph) {
  v1::SourceSpec by_paragraph;
  by_paragraph.set_sample("document");
  for (const char* contents :
       {"a\nb\n\n\nc\n", "\uFEFFa\r\nb\r\n\r\n\r\nc\r\n", "a\rb\r\r\rc\r"}) {
    EXPECT_THAT(Read("a.txt", contents), ElementsAre("a\nb\n\n\nc\n"));
    EXPECT_THAT(Read("a.txt", contents, by_paragraph),
                ElementsAre("a\nb", "c"));
  }
}

TEST(RecordsTest, ALongTextComesInPiecesCutBetweenWords) {
  for (const char* gap : {"\n\n", "  "}) {
    std::string text;
    while (text.size() < 3 << 20) absl::StrAppend(&text, "one two  three", gap);
    const std::vector<std::string> pieces = Read("a.txt", text);
    ASSERT_GT(pieces.size(), 2);
    EXPECT_TRUE(pieces[1].starts_with(" two"));
    EXPECT_TRUE(absl::StrJoin(pieces, "") == text);
  }
}

using FilesTest = FolderTest;

TEST_F(FilesTest, OtherEncodingsBecomeUtf8) {
  const auto convert =
      [&](const std::string& bytes) -> absl::StatusOr<std::string> {
    const Path path = Write("input", bytes);
    const MappedFile file = Unwrap(MappedFile::Open(path));
    std::filesystem::remove(path);
    ASSIGN_OR_RETURN(const DecodedText text, DetectAndDecode(file, folder()));
    return absl::StrReplaceAll(text.utf8.bytes(), {{"\uFEFF", ""}});
  };
  using std::string_literals::operator""s;
  for (const std::string& bytes :
       {"hi é€"s, "hi \xE9\x80"s, "\xFF\xFEh\0i\0 \0\xE9\0\xAC\x20"s,
        "h\0i\0 \0\xE9\0\xAC\x20"s, "\xFE\xFF\0h\0i\0 \0\xE9\x20\xAC"s}) {
    EXPECT_EQ(Unwrap(convert(bytes)), "hi é€");
  }
  // One bad byte does not make the rest Windows-1252.
  EXPECT_EQ(Unwrap(convert("é\xE9")), "é\xE9");
  EXPECT_THAT(convert("\xEF\xF0\xE8\xE2\xE5\xF2").status(),
              FailsWith("the encoding is not"));
  EXPECT_THAT(convert("\xFF\xFE\n\0h"s).status(), FailsWith("line 2"));
  EXPECT_THAT(convert("PK\3\4\0\0\0\0"s).status(), FailsWith("binary"));
  EXPECT_TRUE(std::filesystem::is_empty(folder()));
}

TEST_F(FilesTest, TwoStarsStandForAnyDepth) {
  const std::vector<Path> files = {Write("g/a.txt", ""),
                                   Write("g/x[1]/b.txt", ""),
                                   Write("g/x[1]/y/c.txt", "")};
  Write("g/.hidden/d.txt", "");
  for (const char* glob : {"g/**/*.txt", "g/**", "*/**/**/?.txt"})
    EXPECT_EQ(Unwrap(ListFiles(folder() / glob)), files) << glob;
}

TEST_F(FilesTest, FoldersAndGlobsGiveTheirDataInOrder) {
  const Path b = Write("b.txt", "");
  const Path a = Write("a/[1].jsonl", "");
  for (const char* name : {"README.md", "LICENSE-MIT", ".git/x", "_SUCCESS"})
    Write(name, "");
  EXPECT_THAT(Unwrap(ListFiles(folder())), ElementsAre(a, b));
  EXPECT_THAT(Unwrap(ListFiles(folder() / "*/*.jsonl")), ElementsAre(a));
  EXPECT_THAT(Unwrap(ListFiles(a)), ElementsAre(a));
  EXPECT_THAT(ListFiles(folder() / "*.csv").status(),
              FailsWith("no data file"));
  EXPECT_THAT(CheckExtension("a.TAR.gz"), FailsWith(".TAR files"));
}

}  // namespace
}  // namespace traind
