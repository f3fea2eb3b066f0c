#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/testing/test_util.h"
#include "google/protobuf/text_format.h"
#include "worker/data/formats/files.h"

namespace traind {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

struct Result {
  std::vector<Record> records;
  // Has each record as Show gives it, or its fault.
  std::vector<std::string> shown;
  std::vector<std::string> remarks;
  v1::Columns columns;
};

// A turn is its role's initial, in capitals if it is trained, and what it
// holds. A token that is not trained is in brackets.
std::string Show(const Record& record) {
  if (record.skip == Record::Skip::kBlank) return "blank";
  if (record.skip == Record::Skip::kMarked) return "marked";
  std::string shown = record.text + absl::StrJoin(record.tools, "");
  for (const Turn& turn : record.turns) {
    shown += turn.trained ? 'A' : "suat"[static_cast<int>(turn.role)];
    shown += '(';
    if (!turn.reasoning.empty()) shown += "<" + turn.reasoning + ">";
    shown += turn.content;
    if (!turn.input.empty()) shown += "+" + turn.input;
    for (const ToolCall& call : turn.tool_calls)
      shown += call.name + call.arguments + call.id;
    shown += turn.call_id + ")";
  }
  for (size_t i = 0; i < record.input_ids.size(); ++i) {
    absl::StrAppend(&shown, record.trained[i] ? " " : " [", record.input_ids[i],
                    record.trained[i] ? "" : "]");
  }
  return shown;
}

Result ReadOnce(const std::string& name, const std::string& contents,
                const v1::Columns& columns, bool first_reader) {
  v1::SourceSpec source;
  if (columns.ByteSizeLong() > 0) *source.mutable_columns() = columns;
  Result result;
  const auto visit = [&](Place /*place*/, absl::StatusOr<Record> record) {
    if (!record.ok()) {
      result.shown.push_back(absl::StrCat("bad: ", record.status().message()));
      return absl::OkStatus();
    }
    result.shown.push_back(Show(*record));
    for (const std::string& remark : record->remarks)
      result.remarks.push_back(remark);
    result.records.push_back(*std::move(record));
    return absl::OkStatus();
  };
  const auto read = ReadRecords(name, contents, source, visit, first_reader);
  if (read.ok()) {
    result.columns = *read;
  } else {
    result.shown.push_back(absl::StrCat("bad: ", read.status().message()));
  }
  return result;
}

// Also checks that the detected columns, which a job records, read the same.
Result Read(const std::string& name, const std::string& contents,
            const std::string& columns = "", bool first_reader = false) {
  v1::Columns given;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(columns, &given));
  Result result = ReadOnce(name, contents, given, first_reader);
  if (result.columns.ByteSizeLong() > 0) {
    const Result again = ReadOnce(name, contents, result.columns, first_reader);
    EXPECT_EQ(again.shown, result.shown) << contents;
    EXPECT_EQ(again.remarks, result.remarks) << contents;
  }
  return result;
}

// In these JSON texts, ` stands for a quote, $U for a question and $A for its
// answer.
Result ReadJson(const std::string& json, const std::string& columns = "",
                bool first_reader = false) {
  return Read("a.jsonl",
              absl::StrReplaceAll(
                  json, {{"`", "\""},
                         {"$U", R"({"role": "user", "content": "q"})"},
                         {"$A", R"({"role": "assistant", "content": "r"})"}}),
              columns, first_reader);
}

struct Case {
  std::string json, shown;
  // Is a part of the only remark, if there is one.
  std::string remark;
};

void Check(const std::vector<Case>& cases) {
  for (const auto& [json, shown, remark] : cases) {
    SCOPED_TRACE(json);
    const Result result = ReadJson(json);
    if (shown.starts_with("bad: ")) {
      EXPECT_THAT(result.shown, ElementsAre(AllOf(testing::StartsWith("bad: "),
                                                  HasSubstr(shown.substr(5)))));
    } else {
      EXPECT_THAT(result.shown, ElementsAre(shown));
    }
    if (remark.empty()) {
      EXPECT_THAT(result.remarks, IsEmpty());
    } else {
      EXPECT_THAT(result.remarks, ElementsAre(HasSubstr(remark)));
    }
  }
}

TEST(ShapesTest, OtherSpellingsGiveTheSameExchange) {
  for (
      const char* json : {
          "{`input`: `q`, `output`: `r`}",
          "{`inputs`: `q`, `targets`: `r`}",
          "{`query`: `q`, `response`: `r`}",
          "{`user`: `q`, `assistant`: `r`, `rowID`: 1}",
          R"({`messages`: [{`role`: `user`, `content`: [`{\`text\`: \`q\`}`]}, $A]})",
          "{`problem`: `q`, `solution`: `r`}",
          "{`question`: `q`, `answers`: {`text`: [`r`, `r`]}}",
          "{`conversation`: [$U, $A]}",
          "{`text`: [$U, $A]}",
          "{`chosen`: [$U, $A]}",
          "{`prompt`: `q`, `prompt_id`: 7, `messages`: [$U, $A]}",
          "{`messages`: [$U], `completion`: `r`}",
          "{`contents`: [{`parts`: [{`text`: `q`}]}, {`role`: `model`, "
          "`parts`: [`r`]}]}",
          "{`messages`: [{`role`: `user`, `content`: [{`type`: `text`, "
          "`value`: `q`}]}, $A]}",
          "{`dialog`: [{`speaker`: `prompter`, `text`: `q`}, {`speaker`: "
          "`Bot`, `text`: `r`}]}",
          "{`messages`: [`{\\`role\\`: \\`user\\`, \\`content\\`: \\`q\\`}`, "
          "$A]}",
          "{'prompt': 'q', 'response': 'r', 'system': None}",
      }) {
    Check({{json, "u(q)A(r)"}});
  }
}

TEST(ShapesTest, ASystemPromptIsReadUnderAnyName) {
  Check(
      {{"{`system_prompt`: `s`, `question`: `q`, `response`: `r`}",
        "s(s)u(q)A(r)"},
       {"{`system`: ``, `System Message`: `s`, `messages`: [$U, $A]}",
        "s(s)u(q)A(r)"},
       {"{`systemInstruction`: {`parts`: [{`text`: `s`}]}, `contents`: [$U, "
        "$A]}",
        "s(s)u(q)A(r)"},
       {"{`system`: `s`, `messages`: [{`role`: `system`, `content`: `s`}, $A]}",
        "s(s)A(r)"},
       {"{`system`: `t`, `messages`: [{`role`: `system`, `content`: `s`}, $A]}",
        "s(s)A(r)", "second system prompt under 'system'"}});
  EXPECT_THAT(ReadJson("{`who`: `s`, `why`: `w`, `input`: `q`, `output`: `r`}",
                       "system: 'who' reasoning: 'why'")
                  .shown,
              ElementsAre("s(s)u(q)A(<w>r)"));
}

TEST(ShapesTest, ReasoningPrecedesItsAnswer) {
  for (const std::string key : {"reasoning_content", "reasoning", "thinking",
                                "Complex_CoT", "rationale"}) {
    Check({{"{`prompt`: `q`, `response`: `r`, `" + key + "`: `w`}",
            "u(q)A(<w>r)"},
           {"{`messages`: [{`from`: `gpt`, `value`: `r`, `" + key + "`: `w`}]}",
            "A(<w>r)"}});
  }
  Check(
      {{"{`messages`: [$A, $U, $A], `cot`: `<think>\\nw</think>`}",
        "A(r)u(q)A(<w>r)"},
       {"{`messages`: [{`role`: `assistant`, `thinking`: `w`}]}", "A(<w>)"},
       {"{`prompt`: `q`, `response`: `why so`, `cot`: `why`}", "u(q)A(why so)"},
       {"{`messages`: [$A], `cot`: 0.5}", "A(r)", "'cot'"},
       {"{`messages`: [$A], `reasoning`: `on`}", "A(r)", "'reasoning'"},
       {"{`contents`: [{`role`: `model`, `parts`: [{`text`: `w`, `thought`: "
        "true}, {`text`: `r`}]}]}",
        "A(<w>r)"}});
}

TEST(ShapesTest, OptionsAndPassagesAreInThePrompt) {
  for (const std::string options :
       {"`A`: `x`, `B`: `y`, `C`: null", "`option_b`: `y`, `option_a`: `x`",
        "`choices`: [`x`, `y`]", "`options`: {`A`: `x`, `B`: `y`}",
        "`options`: `['x' 'y']`", "`options`: [`A. x`, `B. y`]",
        "`choices`: {`text`: [`x`, `y`], `label`: [`A`, `B`]}",
        "`choices`: [{`label`:`A`, `text`:`x`}, {`label`:`B`, `text`:`y`}]"}) {
    const std::string start = "{`question`: `q`, " + options;
    Check({{start + ", `answer`: `B`}", "u(q+A. x\nB. y)A(B)"},
           {start + ", `answer`: 1}", "u(q+A. x\nB. y)A(B)", "from 0"},
           {start + ", `answer`: 2}", "bad: counted from 0"}});
  }
  Check({{"{`question`: `q`, `choices`: [`1`, `0`], `answer`: 1, `id`: 0.5}",
          "u(q+A. 1\nB. 0)A(B)", "from 0"},
         {"{`question`: `q`, `choices`: [`1`, `0`], `answer`: `1`}",
          "u(q+A. 1\nB. 0)A(1)", "taken as its text"},
         {"{`question`: `q`, `option1`: `x`, `option2`: `y`, `answer`: 2}",
          "u(q+1. x\n2. y)A(2)"},
         {"{`question`: `A) x B) y`, `choices`: [`x`, `y`], `answer`: `A`}",
          "u(A) x B) y)A(A)"},
         {"{`question`: `q`, `choices`: [{`message`: `m`}], `answer`: `r`}",
          "u(q)A(r)", "'choices'"},
         {"{`question`: `q`, `passage`: `p`, `answer`: true}", "u(q+p)A(true)"},
         {"{`input`: `q`, `context`: [`c`, `d`], `output`: `r`}",
          "u(q+c\n\nd)A(r)"},
         {"{`question`: `q`, `answers`: [`r`, `s`]}", "u(q)A(r)",
          "only the first"},
         {"{`question`: `q`, `answers`: {`text`: []}}", "blank"}});
  EXPECT_THAT(
      ReadJson("{`question`: `sum`, `a`: 1, `b`: 2, `answer`: 3}").shown,
      ElementsAre("u(sum)A(3)"));
}

TEST(ShapesTest, TheAnswerNamesTheOptionThatTheFileMeans) {
  for (const std::string options :
       {"`choices`: [`x`, null, `y`]", "`A`: `x`, `B`: ``, `C`: `y`",
        "`choices`: {`text`: [`x`, null, `y`], `label`: [`A`, `B`, `C`]}"}) {
    const std::string start = "{`question`: `q`, " + options;
    Check({{start + ", `answer`: `C`}", "u(q+A. x\nC. y)A(C)"},
           {start + ", `answer`: 2}", "u(q+A. x\nC. y)A(C)", "from 0"},
           {start + ", `answer`: 1}", "bad: neither an option"}});
  }
  const std::string start = "{`question`: `q`, `option1`: `x`, `option3`: `y`";
  Check({{start + ", `answer`: `C`}", "u(q+A. x\nC. y)A(C)"},
         {start + ", `answer`: 0}", "bad: nor the number of one"}});
}

TEST(ShapesTest, ALabelJudgesTheAnswerUnlessItIsItsClass) {
  for (const std::string row :
       {"{`prompt`: `q`, `response`: `so so`",
        "{`messages`: [$U, {`from`: `gpt`, `value`: `so so`}]"}) {
    Check({{row + ", `label`: 0}", "marked", "'label'"},
           {row + ", `label`: -1}", "marked", "'label'"},
           {row + ", `label`: 1}", "u(q)A(so so)"},
           {row + ", `label`: 2}", "u(q)A(so so)", "'label'"}});
  }
  Check({{"{`prompt`: `q`, `response`: `Yes`, `label`: false}", "marked",
          "'label'"}});
}

TEST(ShapesTest, ARejectedAnswerIsNeverTrained) {
  Check({{"{`messages`: [$U, $A], `rejected`: `r`}", "bad: under 'rejected'"},
         {"{`messages`: [$U, $A], `chosen`: `c`, `rejected`: [$U, $A]}",
          "u(q)A(c)", "'rejected'"},
         {"{`messages`: [$U, $A], `rejected`: `s`}", "u(q)A(r)", "'rejected'"},
         {"{`prompt`: `q`, `chosen`: `q r`, `rejected`: `q s`}", "u(q)A(r)",
          "'rejected'"}});
}

TEST(ShapesTest, AKeyThatUsuallyKeepsBooksMayHoldPartOfTheTask) {
  Check(
      {{"{`instruction`: `q`, `source`: `1`, `target`: `r`}", "u(q+1)A(r)"},
       {"{`input`: `q`, `source`: `s`, `target`: `r`}", "u(q)A(r)", "'source'"},
       {"{`prompt`: `q`, `source`: `好`, `output`: `r`}", "u(q)A(r)",
        "'source'"},
       {"{`prompt`: `A URL?`, `url`: `x.org`, `output`: `r`}", "u(A URL?)A(r)",
        "'url'"},
       {"{`prompt`: `A version?`, `version`: 3, `output`: `r`}",
        "u(A version?)A(r)", "'version'"},
       {"{`text`: `t`, `dataset`: `test`}", "t", "every split"},
       {"{`text`: `t`, `dataset`: `web crawl`}", "t"},
       {"{`messages`: [{`from`: `gpt`, `value`: `r`, `type`: `reasoning`}]}",
        "A(r)", "'type'"}});
}

TEST(ShapesTest, ARecordThatIsMarkedAsBadIsSkipped) {
  for (const auto& [key, bad, good] : {std::tuple("label", "false", "true"),
                                       {"label", "`FALSE`", "`True`"},
                                       {"label", "0", "1"},
                                       {"kto_tag", "false", "true"},
                                       {"is_correct", "`0`", "`1`"},
                                       {"weight", "0.0", "1.0"},
                                       {"rejected", "true", "false"},
                                       {"skip", "`yes`", "`no`"}}) {
    const std::string start =
        absl::StrCat("{`prompt`: `q`, `completion`: `r`, `", key, "`: ");
    Check(
        {{start + bad + "}", "marked", key}, {start + good + "}", "u(q)A(r)"}});
    EXPECT_THAT(
        ReadJson(start + bad + "}", absl::StrCat("ignore: '", key, "'")).shown,
        ElementsAre("u(q)A(r)"));
  }
  Check(
      {{"{`text`: `t`, `label`: false}", "t", "'label'"},
       {"{`question`: `q`, `answer`: `No.`, `label`: false}", "u(q)A(No.)",
        "'label'"},
       {"{`question`: `q`, `answer`: `sport`, `label`: 0}", "u(q)A(sport)",
        "'label'"},
       {"{`prompt`: `q`, `response`: `r`, `weight`: 0.5}", "u(q)A(r)",
        "'weight'"},
       {"{`prompt`: `q`, `response`: ``, `label`: false}", "marked", "'label'"},
       {"{`messages`: [$U, $A, $U, $A], `label`: true}", "u(q)a(r)u(q)A(r)",
        "'label'"}});
}

TEST(ShapesTest, ATurnThatIsMarkedIsOnlyContext) {
  const auto with = [](const std::string& flag) {
    return "{`messages`: [{`from`: `gpt`, `value`: `r`, " + flag + "}]}";
  };
  for (const char* flag : {"`train`: false", "`training`: `False`", "`loss`: 0",
                           "`loss_mask`: `0`", "`trainable`: false",
                           "`masked`: true", "`mask`: true", "`weight`: false",
                           "`step_loss_mask`: 0.0", "`label`: 0"}) {
    Check({{with(flag), "a(r)"}});
  }
  Check({{with("`train`: true, `masked`: false, `loss`: null"), "A(r)"},
         {with("`mask`: 1"), "A(r)", "'mask'"},
         {with("`train_detail`: [{`train`: false}]"), "A(r)", "'train_detail'"},
         {"{`messages`: [{`role`: `user`, `content`: `q`, `train`: true}, $A]}",
          "u(q)A(r)", "train_on: all"}});
}

TEST(ShapesTest, PreferenceDataTrainsTheChosenAnswerOnce) {
  const std::string other = "{`role`: `user`, `content`: `p`}";
  Check(
      {{"{`prompt`: `q`, `chosen`: `r`, `rejected`: `No`}", "u(q)A(r)",
        "'rejected'"},
       {"{`prompt`: `q`, `chosen`: [$U, $A]}", "u(q)A(r)"},
       {"{`prompt`: [$U], `chosen`: [$U, $A]}", "u(q)A(r)"},
       {"{`prompt`: `q`, `completion`: [$U, $A, $U, $A]}", "u(q)A(r)u(q)A(r)"},
       {"{`prompt`: `q`, `chosen`: [" + other + ", $A, $U, $A]}",
        "u(p)a(r)u(q)A(r)"},
       {"{`prompt`: `x`, `chosen`: [$U, $A]}", "u(x)u(q)A(r)",
        "another prompt"},
       {"{`chosen`: [$U, $A, $U, $A]}", "u(q)a(r)u(q)A(r)", "'chosen'"},
       {"{`messages`: [$U, $A, $U], `chosen`: `c`}", "u(q)a(r)u(q)A(c)",
        "'chosen'"},
       {"{`conversations`: [$U], `chosen`: {`from`: `gpt`, `value`: `c`}}",
        "u(q)A(c)"}});
}

TEST(ShapesTest, ToolsAreReadAsEachVendorWritesThem) {
  const std::string tool =
      R"({"type":"function","function":{"name":"f","parameters":{}}})";
  Check({{"{`tools`: [{`name`: `f`, `input_schema`: {}}], `messages`: "
          "[{`role`: `assistant`, `content`: "
          "[{`type`: `thinking`, `thinking`: `w`, `signature`: `z`}, {`type`: "
          "`tool_use`, `id`: `7`, `name`: `f`, `input`: {`x`: 1}}]}, "
          "{`role`: `user`, `content`: [{`type`: `tool_result`, `tool_use_id`: "
          "`7`, `content`: `2`}, {`type`: `text`, `text`: `q`}]}]}",
          tool + R"(A(<w>f{"x":1}7)t(27)u(q))"},
         {"{`tools`: [{`functionDeclarations`: [{`name`: `f`, `parameters`: "
          "{}}]}], `contents`: [{`role`: `model`, `parts`: "
          "[{`functionCall`: {`name`: `f`, `args`: {`x`: 1}}}]}, {`role`: "
          "`user`, `parts`: [{`functionResponse`: {`name`: `f`, `response`: "
          "{`y`: 2}}}]}]}",
          tool + R"(A(f{"x":1})t({"y":2}))"},
         {"{`query`: `q`, `tools`: `[{}]`, `answers`: [{`name`: `f`, "
          "`arguments`: {`x`: 1}}]}",
          R"({}u(q)A(f{"x":1}))"},
         {"{`messages`: [{`role`: `ipython`, `content`: [{`title`: `a`, "
          "`text`: `b`}]}]}",
          R"(t([{"title":"a","text":"b"}]))"},
         {"{`messages`: [{`role`: `gpt`, `tool_calls`: [{`name`: `f`, "
          "`kwargs`: {`x`: 1}}]}]}",
          "A(f{})", "'kwargs'"},
         {"{`messages`: [{`role`: `user`, `content`: [{`type`: `image`, "
          "`text`: ``}]}]}",
          "bad: text only"}});
}

TEST(ShapesTest, EveryUnreadColumnThatHoldsSomethingIsNamedOnce) {
  const std::string lines =
      "{`prompt`: `q`, `response`: `r`, `id`: 1, `url`: `u`, `source`: `web`, "
      "`hint`: ``, `split`: `train`}\n"
      "{`prompt`: `q`, `response`: `r`, `hint`: `h`, `images`: []}\n"
      "{`prompt`: `q`, `response`: `r`, `hint`: `h`, `image_id`: 3}\n"
      "{`prompt`: `q`, `response`: `r`, `source`: `The cat sat.`, `split`: "
      "`test`}\n";
  EXPECT_THAT(
      ReadJson(lines).remarks,
      ElementsAre(AllOf(HasSubstr("'hint'"), HasSubstr("`columns.ignore`")),
                  HasSubstr("text only"), HasSubstr("'source'"),
                  HasSubstr("'split'")));
  EXPECT_THAT(ReadJson(lines, "ignore: ['Hint', 'image_id', 'source', 'split']")
                  .remarks,
              IsEmpty());
  EXPECT_THAT(Read("a.csv", ",text,title\n0,a,b\n").remarks,
              ElementsAre(HasSubstr("'title'")));

  const std::string table =
      Unwrap(ReadFile("worker/data/formats/testdata/exchanges.parquet"));
  EXPECT_THAT(Read("a.parquet", table, "text: 'question'").remarks,
              testing::Contains(HasSubstr("'answer'")));
  EXPECT_THAT(
      Read("a.parquet", table, "text: 'question' ignore: 'answer'").remarks,
      testing::Each(testing::Not(HasSubstr("'answer'"))));

  std::string wide;
  for (int i = 0; i < 1000; ++i)
    absl::StrAppend(&wide, "{`text`: `t`, `k", i, "`: 1}\n");
  const Result result = ReadJson(wide);
  EXPECT_EQ(result.shown, std::vector<std::string>(1000, "t"));
  EXPECT_THAT(result.remarks.back(), HasSubstr("more keys"));
}

TEST(ShapesTest, ACellIsReadAsPythonAndNumPyPrintIt) {
  for (const std::string key : {"messages", "text"}) {
    const Result result = Read(
        "a.tsv",
        key + "\n\"\"\n" +
            R"([{'role': 'user', 'content': "it's\n\x41\U0001f600"}, {'role': 'assistant', 'content': '\'"\\', 'train': False}])"
            "\n"
            R"("[{'role': 'user', 'content': 'q', 'tool_calls': None})"
            "\n"
            R"( {'role': 'assistant', 'content': nan, 'tool_calls': array([{'name': 'f'}],)"
            "\n"
            R"(  dtype=object)}]")"
            "\n"
            "[{'role': 'user', 'content': 'q'} ... {'role': 'user', 'content': "
            "'q'}]\n");
    EXPECT_THAT(result.shown,
                ElementsAre("blank", "u(it's\nA😀)a('\"\\)", "u(q)A(f{})",
                            HasSubstr("Python's quotes")));
  }
}

TEST(ShapesTest, TurnsThatAreTakenForATextGiveTheColumnsToSet) {
  EXPECT_THAT(ReadJson("{`text`: [$U]}", "text: 'text'").shown,
              ElementsAre(HasSubstr("columns: {messages: text}")));
  EXPECT_THAT(
      Read("a.tsv", "text\nprose\n[{'role': 'user', 'content': 'q'}]").remarks,
      ElementsAre(HasSubstr("columns: {messages: text}")));
}

TEST(ShapesTest, ATableIsKnownByItsHeaderUnderAnyName) {
  for (const char* delimiter : {"\t", ",", ";", "|"}) {
    const std::string table =
        absl::StrReplaceAll("question/answer\r\nq/r\r\n", {{"/", delimiter}});
    EXPECT_THAT(Read("a.txt", table).shown, ElementsAre("u(q)A(r)"));
  }
  EXPECT_THAT(
      Read("a.dat", "de\ten\nq\tr\n", "prompt: 'de' response: 'en'").shown,
      ElementsAre("u(q)A(r)"));
  EXPECT_THAT(Read("a.txt", "de\ten\nq\tr\n").remarks,
              ElementsAre(HasSubstr("looks like a table")));
  const std::string prose = "Text, and more\n\tIt began.\n\tIt ended.\n";
  EXPECT_THAT(Read("a.txt", prose).shown, ElementsAre(prose));
  EXPECT_THAT(Read("a.txt", prose).remarks, IsEmpty());
}

TEST(ShapesTest, TokenIdsKeepTheirLabelsAndLoseTheirPadding) {
  const std::string ids = "{`input_ids`: [5, 6, 7, 0]";
  Check({{ids + "}", " 5 6 7 0"},
         {ids + ", `labels`: [-100, 6, 7, -100], `text`: `t`}", " [5] 6 7 [0]",
          "'text'"},
         {ids + ", `labels`: `[5 6 7 0]`, `attention_mask`: [0, 1, 1, 0]}",
          " 6 7"},
         {ids + ", `completion_mask`: [0, 1, 1, 1], `assistant_masks`: [[true, "
                "true, false, true]]}",
          " [5] 6 [7] 0"},
         {ids + ", `position_ids`: [0, 1, 2, 3], `seq_lengths`: [4]}",
          " 5 6 7 0"},
         {ids + ", `position_ids`: [0, 1, 0, 1]}", " 5 6 [7] 0",
          "'position_ids'"},
         {ids + ", `seq_lengths`: [2, 2]}", " 5 6 [7] 0", "'seq_lengths'"},
         {ids + ", `attention_mask`: [1, 1, 2, 0]}", " 5 6 [7]",
          "'attention_mask'"},
         {ids + ", `labels`: [6, 7, 0, -100]}", "bad: unshifted"},
         {ids + ", `labels`: null}", "bad: 'labels' is missing or null"},
         {ids + ", `loss_mask`: ``}", "bad: 'loss_mask' is missing or null"},
         {ids + ", `labels`: [5]}", "bad: another length"},
         {ids + ", `labels`: 1}", "bad: 'labels' is not a list"},
         {"{`input_ids`: [-1]}", "bad: negative"},
         {"{`input_ids`: [1.5]}", "bad: whole numbers"},
         {"{`input_ids`: []}", "blank"}});
  EXPECT_THAT(
      ReadJson("{`input_ids`: [1], `labels`: [1]}\n{`input_ids`: [1]}").shown,
      ElementsAre(" 1", HasSubstr("'labels' is missing")));
  EXPECT_THAT(
      ReadJson("{`x`: [1, 2], `y`: [-100, 2]}", "input_ids: 'x' labels: 'y'")
          .shown,
      ElementsAre(" [1] 2"));
}

TEST(ShapesTest, ATemplateGetsWhatOnlyItCanRead) {
  const auto original = [](const std::string& turn) {
    return ReadJson("{`messages`: [" + turn + "]}")
        .records.at(0)
        .turns.at(0)
        .original;
  };
  for (
      const char* turn :
      {R"({"role":"user","content":"q","name":"Ann"})",
       R"({"role":"developer","content":"s"})",
       R"({"role":"user","content":[{"type":"text","text":"q"}]})",
       R"({"role":"assistant","content":null,"tool_calls":[{"function":{"name":"f"}}]})"}) {
    EXPECT_EQ(original(turn), turn);
  }
  for (const char* turn :
       {"$U", "{`from`: `human`, `value`: `q`, `name`: `Ann`}",
        "{`role`: `gpt`, `content`: `r`, `name`: `Bo`}",
        "{`role`: `user`, `content`: [{`type`: `text`, `value`: `q`}]}"}) {
    EXPECT_EQ(original(turn), "") << turn;
  }
  EXPECT_EQ(ReadJson("{`messages`: [$A], `chat_template_kwargs`: {`x`: false}, "
                     "`documents`: [{`text`: `d`}]}")
                .records.at(0)
                .template_variables,
            R"({"documents":[{"text":"d"}],"x":false})");
}

TEST(ShapesTest, TheFirstReaderReadsAndRefusesWhatItAlwaysDid) {
  for (const auto& [json, shown] :
       {std::pair("{`prompt`: `q`, `completion`: `r`, `label`: false, "
                  "`system_prompt`: `s`, "
                  "`cot`: `w`, `choices`: [`x`, `y`], `passage`: `p`}",
                  "u(q)A(r)"),
        {"{`messages`: [{`role`: `gpt`, `content`: `r`, `train`: false, "
         "`thinking`: `w`}, $U], `chosen`: `c`}",
         "A(r)u(q)"},
        {"{`prompt`: `q`, `completion`: [$U, $A]}", "u(q)u(q)A(r)"},
        {"{`text`: `t`, `input_ids`: [1], `labels`: [1]}", "t"},
        {"{`text`: ` `}", " "},
        {"{`text`: `[{'role': 'user', 'content': 'q'}]`}",
         "[{'role': 'user', 'content': 'q'}]"}}) {
    EXPECT_THAT(ReadJson(json, "", /*first_reader=*/true).shown,
                ElementsAre(shown));
  }
  // A job may have skipped these records.
  for (const char* json :
       {"{`text`: ``}", "{`input`: `q`, `output`: `r`}", "{'text': 't'}",
        "{`question`: `q`, `answer`: true}",
        "{`messages`: [{`role`: `ipython`, `content`: `t`}]}",
        "{`messages`: [{`role`: `user`, `content`: [`q`]}]}",
        "{`messages`: [{`role`: `gpt`, `content`: `r`, `weight`: false}]}",
        "{`messages`:[{`role`:`gpt`,`content`:``,`reasoning_content`:`w`}]}"}) {
    EXPECT_THAT(ReadJson(json, "", /*first_reader=*/true).shown,
                ElementsAre(testing::StartsWith("bad: ")))
        << json;
  }
  const std::string table = "question\tanswer\nq\tr\n";
  EXPECT_THAT(Read("a.txt", table, "", /*first_reader=*/true).shown,
              ElementsAre(table));
}

}  // namespace
}  // namespace traind
