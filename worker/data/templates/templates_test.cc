#include "absl/strings/str_replace.h"
#include "common/spec/spec.h"
#include "common/testing/test_util.h"
#include "worker/data/formats/files.h"
#include "worker/data/templates/chat_template.h"
#include "worker/hub/json_file.h"

namespace traind {
namespace {

using testing::ElementsAre;
using testing::EndsWith;
using testing::StartsWith;

constexpr char kChatMl[] =
    "{% for m in messages %}{% if loop.first and m.role != 'system' %}"
    "{{ '<|im_start|>system\\nBe brief.<|im_end|>\\n' }}{% endif %}"
    "{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>' + '\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}"
    "{{ '<|im_start|>assistant\\n' }}{% endif %}";

ModelTokenizer ModelWith(const std::vector<std::string>& tokens) {
  Json file = Unwrap(ReadJsonObject("worker/tokenizer/testdata/mistral.json"));
  int id = 1000;
  for (const std::string& token : tokens) {
    file["added_tokens"].push_back(
        {{"id", id++}, {"content", token}, {"special", true}});
  }
  return {Unwrap(Tokenizer::FromJson(file.dump(), "test")), /*end_token=*/2};
}

std::vector<Record> Chats() {
  const Path path = "worker/data/templates/testdata/chats.jsonl";
  std::vector<Record> chats;
  Unwrap(ReadRecords(path, Unwrap(ReadFile(path)), {},
                     [&](Place, absl::StatusOr<Record> record) {
                       chats.push_back(Unwrap(std::move(record)));
                       return absl::OkStatus();
                     }));
  return chats;
}

class TemplatesTest : public testing::Test {
 protected:
  absl::StatusOr<ChatTemplate> Choose(const std::string& name) {
    source_.set_template_(name);
    return ChooseTemplate(source_, model_);
  }

  std::string Text(const ChatTemplate& chosen, const Record& chat) const {
    return Unwrap(chosen.encoder->Render(chat, model_.tokenizer));
  }

  absl::StatusOr<EncodedChat> Encode(const ChatTemplate& chosen,
                                     const Record& chat) const {
    WordCache cache;
    return chosen.encoder->Encode(chat, model_.tokenizer, cache);
  }

  // Returns each stretch of trained tokens as text.
  std::vector<std::string> Trained(const ChatTemplate& chosen,
                                   const Record& chat) const {
    const EncodedChat encoded = Unwrap(Encode(chosen, chat));
    std::vector<std::string> texts;
    for (size_t i = 1; i < encoded.ids.size(); ++i) {
      if (!encoded.trained[i]) continue;
      if (!encoded.trained[i - 1]) texts.emplace_back();
      texts.back() += model_.tokenizer.Decode({&encoded.ids[i], 1});
    }
    return texts;
  }

  ModelTokenizer model_ =
      ModelWith({"<|im_start|>", "<|im_end|>", "<|begin_of_text|>",
                 "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"});
  v1::SourceSpec source_;
  const std::vector<Record> chats_ = Chats();
};

TEST_F(TemplatesTest, GiveTheTextsOfThePublishedTemplates) {
  const Json expected =
      Unwrap(ReadJsonObject("worker/data/templates/testdata/expected.json"));
  int compared = 0;
  for (const auto& [name, texts] : expected.items()) {
    for (size_t i = 0; i < texts.size(); ++i) {
      if (texts[i].is_null()) continue;
      EXPECT_EQ(Text(Unwrap(Choose(name)), chats_.at(i)),
                texts[i].get<std::string>());
      ++compared;
    }
  }
  EXPECT_EQ(compared, 20);
}

TEST_F(TemplatesTest, Llama2MergesTheSystemPromptAndTrimsTurns) {
  EXPECT_EQ(Text(Unwrap(Choose("llama2")), chats_[1]),
            "<s>[INST] <<SYS>>\n Be brief.\n\n<</SYS>>\n\n\u00A0Is it up? "
            "[/INST] Yes. </s><s>[INST] And now? [/INST] No. </s>");
  EXPECT_THAT(Trained(Unwrap(Choose("llama2")), chats_[1]),
              ElementsAre(EndsWith("Yes. </s>"), EndsWith("No. </s>")));
}

TEST_F(TemplatesTest, MistralKeepsTheSystemPromptAndPairsCallsWithResults) {
  model_ = ModelWith({"[INST]", "[TOOL_CALLS]"});
  Record chat = chats_[4];
  chat.tools.erase(chat.tools.begin());
  chat.turns[2].tool_calls[0].id = chat.turns[4].call_id = "call_long_name";
  chat.turns[3].call_id = "222222222";
  EXPECT_EQ(
      Text(Unwrap(Choose("mistral")), chat),
      R"(<s>[AVAILABLE_TOOLS] [{"type": "function", "function": {"name": )"
      "\"now\"}}][/AVAILABLE_TOOLS][INST] Use tools.\n\nDepth and time?[/INST]"
      R"([TOOL_CALLS] [{"name": "depth", "arguments": {}, "id": "call00001"})"
      R"(, {"name": "now", "arguments": {}, "id": "222222222"}]</s>)"
      R"([TOOL_RESULTS] {"content": 2, "call_id": "222222222"}[/TOOL_RESULTS])"
      R"([TOOL_RESULTS] {"content": 9, "call_id": "call00001"}[/TOOL_RESULTS])"
      " 2 at 9.</s>");
  EXPECT_THAT(Trained(Unwrap(Choose("mistral")), chat),
              ElementsAre(AllOf(StartsWith("[TOOL_CALLS]"), EndsWith("]</s>")),
                          " 2 at 9.</s>"));
}

TEST_F(TemplatesTest, Llama31RefusesWhatItCannotWrite) {
  const ChatTemplate chosen = Unwrap(Choose("llama3.1"));
  ASSERT_OK(Encode(chosen, chats_[3]).status());
  EXPECT_THAT(Encode(chosen, chats_[4]).status(),
              FailsWith("only one tool call"));
}

TEST_F(TemplatesTest, TheAssistantsSuffixNamesTheStopTokenOrGetsTheEndToken) {
  v1::Roles& roles = *source_.mutable_roles();
  roles.mutable_user()->set_prefix("Q: ");
  roles.mutable_assistant()->set_suffix("!<|eot_id|>\n</s>");
  EXPECT_EQ(Text(Unwrap(Choose("")), chats_[0]),
            "<s> Q: How high?Two metres.!<|eot_id|>\n</s>");
  EXPECT_THAT(Trained(Unwrap(Choose("")), chats_[0]),
              ElementsAre("Two metres.!<|eot_id|>"));
  roles.mutable_assistant()->set_suffix(" END");
  EXPECT_EQ(Text(Unwrap(Choose("")), chats_[0]),
            "<s> Q: How high?Two metres. END</s>");
  EXPECT_THAT(Trained(Unwrap(Choose("")), chats_[0]),
              ElementsAre("Two metres. END</s>"));
}

TEST_F(TemplatesTest, EveryExportedTemplateWritesTheSameTextAlsoAsJinja) {
  std::vector<std::string> names = TemplateNames();
  names.emplace_back("");
  for (const std::string& name : names) {
    if (name.empty()) source_.mutable_roles()->mutable_user()->set_prefix("#}");
    model_.chat_template = "";
    const ChatTemplate exported = Unwrap(Choose(name));
    source_.Clear();
    model_.chat_template = exported.jinja;
    const ChatTemplate again = Unwrap(Choose(""));
    EXPECT_EQ(again.name, name);
    EXPECT_EQ(Text(again, chats_[3]), Text(exported, chats_[3]));
    model_.chat_template += "{{- '!' }}";
    const ChatTemplate edited = Unwrap(Choose(""));
    EXPECT_EQ(edited.name, "");
    for (const Record& chat : std::span(chats_).first(4))
      EXPECT_EQ(Text(edited, chat), Text(exported, chat) + "!") << name;
  }
}

TEST_F(TemplatesTest, ANameTakesTheVariantThatTheModelsTemplateWrites) {
  model_.chat_template = kChatMl;
  for (const char* name : {"", "chatml"}) {
    const ChatTemplate chosen = Unwrap(Choose(name));
    EXPECT_EQ(chosen.jinja, kChatMl);
    EXPECT_THAT(Text(chosen, chats_[0]),
                StartsWith("<|im_start|>system\nBe brief.<|im_end|>"));
  }
  model_.chat_template =
      absl::StrReplaceAll(kChatMl, {{"m.content", "m.content | upper"}});
  EXPECT_THAT(Text(Unwrap(Choose("chatml")), chats_[0]),
              StartsWith("<|im_start|>user"));
}

TEST_F(TemplatesTest, ReasoningThatAFormLeavesOutIsReported) {
  for (const std::string& name : TemplateNames()) {
    EXPECT_THAT(Unwrap(Encode(Unwrap(Choose(name)), chats_[2])).omissions,
                ElementsAre(name == "qwen3" ? Omission::kEarlierReasoning
                                            : Omission::kReasoning))
        << name;
  }
}

TEST_F(TemplatesTest, RefusalsSayWhatToDo) {
  model_.chat_template = "{{ '[INST]' }}{% for";
  EXPECT_THAT(Choose("").status(),
              FailsWith("line 1: a tag does not end; set `template` to a"));
  model_ = ModelWith({"<|im_start|>"});
  EXPECT_THAT(Choose("qwen3").status(),
              FailsWith("needs <|im_end|>, which the tokenizer lacks; list"));
}

}  // namespace
}  // namespace traind
