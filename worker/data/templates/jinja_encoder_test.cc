// Tests how a model's own template, or a file, turns conversations into tokens.

#include "absl/strings/str_replace.h"
#include "common/testing/test_util.h"
#include "worker/data/formats/files.h"
#include "worker/data/templates/chat_template.h"
#include "worker/data/templates/sample_chats.h"
#include "worker/data/templates/stray_markers.h"

namespace traind {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// Has a place for everything. It keeps only the last answer's reasoning.
constexpr char kFull[] = R"(
{%- if tools %}<sys>{{ tools | map(attribute='function.name') | join }}<end>{% endif %}
{%- for m in messages %}
  {%- if m.role == 'tool' %}<tool {{ m.name }}>{{ m.content }}<end>
  {%- elif m.role != 'assistant' %}<{{ m.role }}>{{ m.content | trim }}<end>
  {%- else %}<bot>:
    {%- if loop.last %}<think>{{ m.reasoning_content }}</think>{% endif %}
    {{- m.content.split('</think>')[-1] }}
    {%- for c in m.tool_calls %}<call>{{ c.function | tojson }}{% endfor %}
    {{- '<wait>' if m.tool_calls else '<end>' }}
  {%- endif %}
  {{- '\n' }}
{%- endfor %}
{%- if add_generation_prompt %}<bot>:{{ '<think>' if thinks | default(true) }}{% endif %})";

constexpr char kBare[] =
    "{% for m in messages if m.role in ['user', 'assistant'] %}"
    "{{ '[Q] ' + m.content + ' [A]' if m.role == 'user' else ' ' + m.content + "
    "'<end>' }}{% endfor %}";

class JinjaEncoderTest : public FolderTest {
 protected:
  JinjaEncoderTest() {
    Unwrap(AddTokens({"<end>", "<wait>", "<bot>", "<user>", "<s>"}, model_));
  }

  ChatTemplate Choose(const std::string& jinja) {
    model_.chat_template = jinja;
    return Unwrap(ChooseTemplate(source_, model_));
  }

  static Record Parse(const std::string& messages,
                      const std::string& more = "") {
    const std::string json = absl::StrReplaceAll(
        absl::StrCat("{'messages': [", messages, "]", more, "}"),
        {{"'", "\""}});
    Record chat;
    Unwrap(ReadRecords("a.json", json, {},
                       [&](Place, absl::StatusOr<Record> record) {
                         chat = Unwrap(std::move(record));
                         return absl::OkStatus();
                       }));
    return chat;
  }

  absl::StatusOr<EncodedChat> Encode(const std::string& jinja,
                                     const Record& chat) {
    WordCache cache;
    return Choose(jinja).encoder->Encode(chat, model_.tokenizer, cache);
  }

  // What is trained is between angle quotes.
  std::string Marked(const std::string& jinja, const Record& chat) {
    const EncodedChat encoded = Unwrap(Encode(jinja, chat));
    std::string text;
    bool inside = false;
    for (size_t i = 0; i < encoded.ids.size(); ++i) {
      if (encoded.trained[i] != inside) text += inside ? "»" : "«";
      inside = encoded.trained[i];
      text += model_.tokenizer.Decode({&encoded.ids[i], 1});
    }
    return inside ? text + "»" : text;
  }

  ModelTokenizer model_ =
      Unwrap(LoadTokenizer("bytes", [](std::string_view) {}));
  v1::SourceSpec source_;
};

TEST_F(JinjaEncoderTest, AnAnswerRunsFromTheGenerationPromptToItsStopToken) {
  EXPECT_EQ(Marked(kFull, SampleChat("surur")),
            "<system>Sysprompt<end>\n<user>Qwertz<end>\n<bot>:«Zyxw<end>»\n"
            "<user>Qwertz<end>\n<bot>:<think>«Hmm</think>Zyxw<end>»\n");
  EXPECT_EQ(Marked(kBare, SampleChat("uaua")),
            "[Q] Qwertz [A]« Zyxw<end>»[Q] Qwertz [A]« Zyxw<end>»");
}

TEST_F(JinjaEncoderTest, CallsAreTrainedWithTheirOwnStopTokenAndResultsAreNot) {
  Record chat = SampleChat("ucta");
  chat.turns[1].tool_calls[0].arguments = "{}";
  EXPECT_EQ(Marked(kFull, chat),
            "<sys>tide_level<end><user>Qwertz<end>\n<bot>:«<call>{\"name\": "
            "\"tide_level\", \"arguments\": {}}<wait>»\n<tool >High<end>\n"
            "<bot>:<think>«</think>Zyxw<end>»\n");
  const Tokenizer& tokenizer = model_.tokenizer;
  EXPECT_EQ(tokenizer.Decode(Choose(kFull).stop_tokens), "<end><wait>");
  EXPECT_EQ(tokenizer.Decode(Choose(kFull).special_tokens),
            "<end><wait><bot><user>");
}

TEST_F(JinjaEncoderTest, ADroppedCallIsReportedThoughItsResultRepeatsAName) {
  const std::string jinja = absl::StrReplaceAll(
      kFull, {{"in m.tool_calls %}", "in (m.tool_calls or [])[:1] %}"},
              {"m.name", "messages[1].tool_calls[0].function.name"}});
  Record chat = SampleChat("uctta");
  EXPECT_THAT(Unwrap(Encode(jinja, chat)).omissions, IsEmpty());
  chat.turns[1].tool_calls.push_back(chat.turns[1].tool_calls[0]);
  EXPECT_THAT(Unwrap(Encode(jinja, chat)).omissions,
              ElementsAre(Omission::kToolCalls));
  EXPECT_THAT(Marked(jinja, chat), HasSubstr("<wait>»\n<tool tide_level>"));
}

TEST_F(JinjaEncoderTest, AnOddGenerationPromptDoesNotMoveAnAnswersEnds) {
  constexpr char kTurns[] =
      "{% for m in messages %}<s>{{ m.role }}:{{ m.content }}"
      "{{ '<wait>' if m.role == 'assistant' }}<end>{% endfor %}";
  for (const char* prompt :
       {"{{ ' \\n<s>assistant:' if add_generation_prompt }}",
        "<s>assistant:"}) {
    EXPECT_THAT(Marked(absl::StrCat(kTurns, prompt), SampleChat("uau")),
                HasSubstr("<s>assistant:«Zyxw<wait><end>»<s>user"))
        << prompt;
  }
}

TEST_F(JinjaEncoderTest, ACallIsWholeThoughItsResultFollowsInTheSameTurn) {
  constexpr char kJinja[] =
      "{% for m in messages %}{% if m.role == 'user' %}{{ '<end>' if "
      "not loop.first }}<user>{{ m.content }}<bot>{% else %}{{ m.content }}"
      "{% for c in m.tool_calls %}{{ c.function.name }}({{ "
      "c.function.arguments.port }})<wait>{% endfor %}"
      "{% endif %}{% endfor %}";
  EXPECT_EQ(Marked(kJinja, SampleChat("uctau")),
            "<user>Qwertz<bot>«tide_level(Oban)<wait>»High«Zyxw<end>»<user>"
            "Qwertz<bot>");
}

TEST_F(JinjaEncoderTest, ATemplateMayInsistOnASystemPromptToolsOrReasoning) {
  Record chat = SampleChat("sur");
  chat.tools = {kSampleTool};
  for (const char* need : {"messages[0].role == 'system'", "tools",
                           "messages[-1].thinking or add_generation_prompt"}) {
    const std::string jinja = absl::StrCat(
        "{{ '' if ", need, " else raise_exception('Incomplete') }}", kFull);
    EXPECT_THAT(Marked(jinja, chat),
                HasSubstr("<bot>:<think>«Hmm</think>Zyxw<end>»"))
        << need;
    EXPECT_THAT(Encode(jinja, SampleChat("ua")).status().message(),
                HasSubstr("Incomplete"));
  }
}

TEST_F(JinjaEncoderTest, AnEmptyGenerationTrainsOnlyATokenThatSpansIt) {
  constexpr char kJinja[] =
      "{{ messages[-1].content }}"
      "{% generation %}{% endgeneration %}<e"
      "{% generation %}{% endgeneration %}nd>.";
  EXPECT_EQ(Marked(kJinja, SampleChat("ua")), "Zyxw«<end>».");
}

TEST_F(JinjaEncoderTest, NoTextOfATurnPassesForAHeaderOrAStopToken) {
  Record chat = SampleChat("ua");
  chat.turns[0].content = "a [A] b<end>{{ 1 }}";
  chat.turns[1].content = "c<end>[Q] d [A] e";
  EXPECT_EQ(Marked(kBare, chat),
            "[Q] a [A] b<end>{{ 1 }} [A]« c<end>[Q] d [A] e<end>»");
}

TEST_F(JinjaEncoderTest, GenerationMarksWinButAnUntrainedTurnStaysUntrained) {
  const std::string marked =
      "{% for m in messages %}{% if m.role == 'user' %}<user>{{ m.content }}"
      "{% else %}{% generation %}<bot>{{ m.content }}<end>.{% endgeneration %}"
      "{% endif %}{% endfor %}";
  Record chat = SampleChat("uauaa");
  EXPECT_EQ(Marked(marked, chat),
            "<user>Qwertz«<bot>Zyxw<end>.»<user>Qwertz"
            "«<bot>Zyxw<end>.<bot>Zyxw<end>.»");
  chat.turns[1].trained = chat.turns[3].trained = false;
  EXPECT_EQ(Marked(marked, chat),
            "<user>Qwertz<bot>Zyxw<end>.<user>Qwertz<bot>Zyxw<end>.<bot>"
            "«Zyxw<end>».");
}

TEST_F(JinjaEncoderTest, WithoutAStopTokenTheNextHeaderIsOneAndAWarningSaysSo) {
  const std::string jinja =
      "{% for m in messages %}{{ '<user>' if m.role == 'user' else '<bot>' }}"
      "{{ m.content }}{% endfor %}{{ '<bot>' if add_generation_prompt }}";
  EXPECT_EQ(Marked(jinja, SampleChat("uaua")),
            "<user>Qwertz<bot>«Zyxw<user>»Qwertz<bot>«Zyxw»");
  EXPECT_THAT(Choose(jinja).notices, ElementsAre(HasSubstr("no stop token")));
  EXPECT_THAT(Choose(absl::StrReplaceAll(kBare, {{"<end>", "<eot>"}})).notices,
              ElementsAre(HasSubstr("<eot>, which is no token")));
}

TEST_F(JinjaEncoderTest, WhateverATemplateLeavesOutIsReported) {
  using enum Omission;
  const auto omissions = [&](const char* jinja, const Record& chat) {
    return Unwrap(Encode(jinja, chat)).omissions;
  };
  EXPECT_THAT(omissions(kFull, SampleChat("suctr")), IsEmpty());
  EXPECT_THAT(omissions(kFull, SampleChat("urur")),
              ElementsAre(kEarlierReasoning));
  EXPECT_THAT(
      omissions(kBare, SampleChat("suctr")),
      ElementsAre(kTools, kSystemPrompt, kToolCalls, kToolResults, kReasoning));
  Record chat = SampleChat("ua");
  chat.turns[1].content = "<think>So.</think>Yes.";
  chat.template_variables = R"({"documents": []})";
  EXPECT_THAT(omissions(kFull, chat), ElementsAre(kReasoning, kVariables));
  EXPECT_THAT(omissions(kBare, chat), ElementsAre(kVariables));
  // A turn of which nothing is written must not teach an empty answer.
  EXPECT_EQ(Marked(kBare, SampleChat("uc")), "[Q] Qwertz [A] <end>");
}

TEST_F(JinjaEncoderTest, TurnsArriveAsTheFileHasThemIfTheTemplateTakesThat) {
  const Record chat = Parse(
      "{'role': 'developer', 'content': [{'type': 'text', 'text': 'S'}]},"
      "{'role': 'user', 'content': 'Q', 'name': 'ann', 'other': null},"
      "{'role': 'assistant', 'content': 'A', 'thinking': 'T'}");
  EXPECT_THAT(
      Marked("{% for m in messages %}{{ m.role }} {{ m.name }}{{ m.other }} "
             "{{ m.reasoning_content }}{{ m.content }};{% endfor %}",
             chat),
      HasSubstr("developer  S;user ann Q;assistant«  TA;»"));
  EXPECT_EQ(Marked("{% for m in messages if m.role != 'developer' %}<s>"
                   "{{ m.content[0].text }}{% endfor %}<end>",
                   chat),
            "<s>S<s>Q<s>«A<end>»");
}

TEST_F(JinjaEncoderTest, ArgumentsTakeTheFormThatTheTemplateNeeds) {
  const auto writes = [&](const char* expression, const char* arguments) {
    return Marked(
        absl::StrCat(
            "{% for m in messages %}{{ m.content }}"
            "{% for c in m.tool_calls %}{% set a = c.function.arguments %}"
            "{{ c.function.name }}{{ ",
            expression, " }}{% endfor %}<end>{% endfor %}"),
        Parse(absl::StrCat("{'role': 'user', 'content': 'Q'}, {'role': "
                           "'assistant', 'tool_calls': [{'function': {'name': "
                           "'f', 'arguments': ",
                           arguments, "}}]}")));
  };
  for (const char* arguments : {"{'k':1}", R"('{\'k\':1}')"})
    EXPECT_THAT(writes("a | tojson", arguments), HasSubstr(R"(f{"k": 1})"));
  EXPECT_THAT(writes("'' + a", "{'k':1}"), HasSubstr(R"(f{"k": 1})"));
  EXPECT_THAT(writes("a if a is string else a | tojson", R"('{\'k\':1}')"),
              HasSubstr(R"(f{"k":1})"));
}

TEST_F(JinjaEncoderTest, ATemplateThatInsistsOnIdsAndNamesGetsThem) {
  Record chat = SampleChat("ucta");
  chat.turns[1].tool_calls[0].id = chat.turns[2].call_id = "";
  EXPECT_THAT(Marked("{% for m in messages %}{% if m.role == 'tool' %}"
                     "{{ m.name + m.tool_call_id }}{% endif %}{{ m.content }}"
                     "<end>{% endfor %}",
                     chat),
              HasSubstr("tide_levelcall00001High"));
}

TEST_F(JinjaEncoderTest, VariablesComeFromTheTokenizerTheSourceAndTheRecord) {
  model_.special_tokens["bos_token"] = "<s>";
  auto& kwargs = *source_.mutable_chat_template_kwargs()->mutable_fields();
  kwargs["level"].set_number_value(2);
  kwargs["unused"].set_bool_value(true);
  source_.set_template_date("2031-02-03");
  const std::string jinja = absl::StrCat(
      "{{ bos_token }}{{ level }} {{ strftime_now('%Y') }}", kBare);
  Record chat = SampleChat("ua");
  EXPECT_THAT(Marked(jinja, chat), testing::StartsWith("<s>2 2031[Q]"));
  chat.template_variables = R"({"level": "high"})";
  EXPECT_THAT(Marked(jinja, chat), testing::StartsWith("<s>high 2031[Q]"));
  EXPECT_EQ(Choose(jinja).date, "2031-02-03");
  EXPECT_THAT(
      Choose(jinja).notices,
      ElementsAre(HasSubstr("chat_template_kwargs.unused has no effect")));
}

TEST_F(JinjaEncoderTest, APromptEndsWithTheGenerationPrompt) {
  const auto prompt = [&] {
    return model_.tokenizer.Decode(Unwrap(Choose(kFull).encoder->EncodePrompt(
        SampleChat("u"), model_.tokenizer)));
  };
  EXPECT_EQ(prompt(), "<user>Qwertz<end>\n<bot>:<think>");
  (*source_.mutable_chat_template_kwargs()->mutable_fields())["thinks"]
      .set_bool_value(false);
  EXPECT_EQ(prompt(), "<user>Qwertz<end>\n<bot>:");
}

TEST_F(JinjaEncoderTest, ToolsSelectTheToolUseTemplate) {
  model_.tool_use_template = kFull;
  EXPECT_THAT(Marked(kBare, SampleChat("ua")), testing::StartsWith("[Q]"));
  EXPECT_THAT(Marked(kBare, SampleChat("uc")), testing::StartsWith("<sys>"));
}

TEST_F(JinjaEncoderTest, AFileGivesTheSameTokensHoweverItWasSaved) {
  const std::string expected = Marked(kFull, SampleChat("ua"));
  const std::string windows = absl::StrReplaceAll(kFull, {{"\n", "\r\n"}});
  const std::string config = absl::StrCat(
      R"({"chat_template": ")",
      absl::StrReplaceAll(kFull, {{"\\", "\\\\"}, {"\n", "\\n"}}), "\"}");
  for (const Path& path :
       {Write("a.jinja", absl::StrCat("\uFEFF", windows, "\r\n")),
        Write("tokenizer_config.json", config),
        Write("LARGE.JSON", std::string(1 << 20, ' ') + config),
        Write("list.json",
              absl::StrReplaceAll(
                  config,
                  {{R"("chat_template":)",
                    R"("chat_template": [{"name": "default", "template":)"}}) +
                  "]}")}) {
    source_.set_template_(path);
    EXPECT_EQ(Marked(kBare, SampleChat("ua")), expected) << path;
  }
}

TEST_F(JinjaEncoderTest, RefusalsSayWhereAndWhy) {
  const auto refusal = [&](const char* jinja) {
    source_.set_template_(Write("mine.jinja", jinja));
    return ChooseTemplate(source_, model_).status();
  };
  EXPECT_THAT(refusal("\n{% for"),
              FailsWith("mine.jinja cannot be used: line 2"));
  EXPECT_THAT(refusal("Hello"),
              FailsWith("does not write the assistant's turns"));
  EXPECT_THAT(refusal("{{ raise_exception('never') }}"), FailsWith("never"));
  EXPECT_THAT(refusal("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"),
              FailsWith("nests too deeply"));
  EXPECT_THAT(refusal("{% for i in range(99999) %}{% for j in range(9) %}{% "
                      "endfor %}{% endfor %}"),
              FailsWith("too many steps"));
  source_.Clear();
  EXPECT_THAT(Encode(absl::StrCat("{{ raise_exception('No system') if "
                                  "messages[0].role == 'system' }}",
                                  kBare),
                     SampleChat("sua"))
                  .status(),
              FailsWith("the chat template fails: line 1: No system"));
}

TEST_F(JinjaEncoderTest, MarkersThatTheDataHasAlreadyAppearOnceOrAreReported) {
  const auto cleaned = [&](const char* jinja, const char* prompt,
                           const char* answer) {
    Record chat = SampleChat("ua");
    chat.turns[0].content = prompt;
    chat.turns[1].content = answer;
    std::vector<std::string> warnings;
    StrayMarkers(Choose(jinja), model_).Remove(chat, warnings);
    return absl::StrCat(chat.turns[0].content, "|", chat.turns[1].content, "|",
                        warnings.size());
  };
  EXPECT_EQ(cleaned(kBare, " a ", " b "), " a | b |0");
  EXPECT_EQ(cleaned(kBare, "[Q] a [A] ", "b <end>\n<end>"), "a|b|2");
  EXPECT_EQ(cleaned(kFull, "<user>a<end>", "b"), "a|b|1");
  EXPECT_EQ(cleaned(kFull, "<user>a<end>\n<bot>:", "b"), "a|b|1");
  EXPECT_EQ(cleaned(kBare, "[Q] a [A] b [Q] c [A]", "d"),
            "[Q] a [A] b [Q] c [A]|d|1");
  EXPECT_EQ(cleaned(kBare, "[INST] a [/INST]", "b"), "[INST] a [/INST]|b|1");
  EXPECT_EQ(cleaned(kBare, "a<end>", "<end>b"), "a<end>|<end>b|2");
}

}  // namespace
}  // namespace traind
