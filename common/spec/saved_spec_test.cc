#include "common/spec/saved_spec.h"

#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "common/spec/load.h"
#include "common/spec/resolved_spec.h"
#include "common/spec/spec.h"
#include "common/spec/spec_values.h"
#include "common/spec/training_defaults.h"
#include "common/spec/yaml.h"
#include "common/testing/test_util.h"

namespace traind {
namespace {

namespace pb = google::protobuf;

constexpr char kCommit[] = "0123456789abcdef0123456789abcdef01234567";

const std::vector<std::string>& GivenSpecs() {
  static const auto* const specs = new std::vector<std::string>{
      "{model: {from: a/b, lora: {}}, data: {train: [{path: /d/a.csv}]}}",
      R"({model: {config: {model_type: llama}}, resources: {device: auto},
          data: {max_seq_len: 64, train: [{path: /d/a.txt, eval_fraction: 0.1}]},
          trainer: {train_steps: 20, optimizer: {type: adamw}},
          eval: {early_stopping: {}}})",
      R"({model: {from: a/b, revision: v1},
          data: {train: [{path: /d/a.jsonl, columns: {system: s}}],
                 eval: [{path: /d/b.jsonl}]},
          replay: {fraction: auto, sources: [{path: /d/old.txt}]},
          trainer: {learning_rate: 1e-3, batch_size: 4,
                    schedule: {type: infinite_cosine}},
          eval: {tasks: [{path: /d/b.jsonl}]}})",
      R"({model: {from: a/b, lora: {r: 4}}, data: {train: [{path: /d/a.jsonl}]},
          replay: {generate: {}}, trainer: {objective: {type: dpo}}})"};
  return *specs;
}

// Lists every key of a spec. A list of sources or tasks counts by its first.
void AddKeys(const pb::Descriptor& type, const std::string& prefix,
             std::vector<std::string>& keys) {
  for (int i = 0; i < type.field_count(); ++i) {
    const pb::FieldDescriptor& field = *type.field(i);
    const std::string key = absl::StrCat(prefix, field.name());
    keys.push_back(key);
    const pb::Descriptor* inner = field.message_type();
    if (inner != nullptr && inner->file() == type.file())
      AddKeys(*inner, key + (field.is_repeated() ? ".0." : "."), keys);
  }
}

class SavedSpecTest : public FolderTest {
 protected:
  // Fills in what a job finds out, as its ranks do.
  static v1::JobSpec Resolve(const v1::JobSpec& completed) {
    const bool on_hub = !completed.model().from().empty();
    v1::JobSpec spec = Unwrap(Unwrap(ResolvedSpec::ForMachine(completed, 0))
                                  .ForModel({.vocab_size = 257,
                                             .max_position_embeddings = 512,
                                             .commit = on_hub ? kCommit : ""}))
                           .proto();
    for (const auto& [key, source] : SourcesOf(spec)) {
      SourceFacts facts{.columns = source->columns(), .chat_template = "plain"};
      facts.columns.set_prompt("question");
      facts.columns.set_response("answer");
      ResolveSource(facts, *source);
    }
    ChooseDefaults({.samples = 120, .mean_length = 30, .hidden_size = 576},
                   spec);
    return ResolvedSpec(spec)
        .ForTraining({.total_steps = 40, .weight_type = "bf16"}, {})
        .proto();
  }

  // Writes the user's file, and returns the text that its job saves.
  std::string Save(const std::string& given) {
    const SpecFile file = Unwrap(LoadSpecFile(Write("job.yaml", given), {}));
    return FormatSavedSpec(Resolve(file.spec), file.given);
  }

  absl::StatusOr<SpecFile> Load(const char* name,
                                const std::vector<std::string>& overrides) {
    return LoadSpecFile(folder() / name, overrides);
  }
};

TEST_F(SavedSpecTest, ChangingAnyKeyGivesTheJobThatTheUsersFileGives) {
  std::vector<std::string> keys;
  AddKeys(*v1::JobSpec::descriptor(), "", keys);
  int valid = 0;
  for (size_t number = 0; number < GivenSpecs().size(); ++number) {
    Write("saved.yaml", Save(GivenSpecs()[number]));
    std::vector<std::string> changes = {
        "trainer.optimizer.type=lion", "trainer.schedule.type=constant",
        "trainer.learning_rate=1e-6",  "trainer.objective.type=simpo",
        "replay.fraction=0.2",         "model.from=c/d",
        "data.packing_ratio=dense"};
    // Each key meets every value and every spec, though not every pair of them.
    size_t turn = number;
    for (const std::string& key : keys) {
      for (const char* value : {"2", "0.25", "true", "/d/x.jinja", "null"}) {
        if (++turn % GivenSpecs().size() == 0)
          changes.push_back(absl::StrCat(key, "=", value));
      }
    }
    for (const std::string& change : changes) {
      // Without a name, each takes that of its own file.
      if (change == "name=null") continue;
      SCOPED_TRACE(absl::StrCat("spec ", number, ": ", change));
      const absl::StatusOr<SpecFile> own = Load("job.yaml", {change});
      absl::StatusOr<SpecFile> saved = Load("saved.yaml", {change});
      ASSERT_EQ(saved.ok(), own.ok()) << saved.status() << own.status();
      if (!own.ok()) continue;
      ++valid;
      // The user's file finds the same commit once the job opens its model.
      if (saved->spec.model().revision() == kCommit) {
        EXPECT_EQ(saved->spec.model().from(), "a/b");
        saved->spec.mutable_model()->clear_revision();
      }
      ASSERT_EQ(ValuesOfSpec(saved->spec), ValuesOfSpec(own->spec));
      ASSERT_EQ(ValuesOfSpec(saved->given), ValuesOfSpec(own->given));
    }
  }
  EXPECT_GT(valid, std::ssize(keys));
}

TEST_F(SavedSpecTest, WithoutOverridesTheFileMeansWhatItSays) {
  for (const std::string& given : GivenSpecs()) {
    const std::string text = Save(given);
    Write("saved.yaml", text);
    const SpecFile file = Unwrap(Load("saved.yaml", {}));
    EXPECT_EQ(ValuesOfSpec(file.spec),
              ValuesOfSpec(Unwrap(ParseSpec(text, ""))));
    EXPECT_EQ(FormatSavedSpec(file.spec, file.given), text);
  }
}

TEST_F(SavedSpecTest, AVariantStaysOnTheCommitUnlessItNamesAnotherModel) {
  Write("saved.yaml", Save(GivenSpecs()[0]));
  const auto revision = [&](const std::string& change) {
    return Unwrap(Load("saved.yaml", {change})).spec.model().revision();
  };
  EXPECT_EQ(revision("trainer.seed=1"), kCommit);
  EXPECT_EQ(revision("model.revision=main"), "main");
  EXPECT_EQ(revision("model.from=c/d"), "");
}

TEST_F(SavedSpecTest, AnEditedDefaultStaysInAFileOfAnyEditor) {
  const std::string edited =
      absl::StrReplaceAll(Save(GivenSpecs()[0]), {{"seed: 42", "seed: 7"}});
  for (const std::string& text :
       {edited, "\xEF\xBB\xBF" + absl::StrReplaceAll(edited, {{"\n", "\r\n"}}),
        edited + "# default a[x].[.. 00000000 {\n# default \n# default "
                 "data.train[99999999999999999999].x 00000000 1\n"}) {
    Write("saved.yaml", text);
    const v1::TrainerSpec trainer =
        Unwrap(Load("saved.yaml", {"trainer.learning_rate=0.5"}))
            .spec.trainer();
    EXPECT_EQ(trainer.seed(), 7);
    EXPECT_EQ(trainer.schedule().min_learning_rate(), 0.05);
  }
}

TEST_F(SavedSpecTest, AnEarlierReleasesSpecLosesWhatFollowsFromOtherKeys) {
  const std::string text = Save(GivenSpecs()[0]);
  const std::string released =
      text.substr(0, text.size() - RecordOfDefaults(text).size());
  Write("out/spec.yaml", released);
  const std::vector<std::string> changes = {"trainer.optimizer.type=lion",
                                            "trainer.schedule.type=constant"};
  // Outside an output folder, it is a file that a user may have written.
  EXPECT_THAT(Load("out/spec.yaml", changes).status(), FailsWith("not apply"));
  Write("out/metrics.jsonl", "");
  const v1::JobSpec spec = Unwrap(Load("out/spec.yaml", changes)).spec;
  EXPECT_FALSE(spec.trainer().schedule().has_min_learning_rate());
  EXPECT_EQ(spec.trainer().learning_rate(),
            Unwrap(ParseSpec(text, "")).trainer().learning_rate());
}

}  // namespace
}  // namespace traind
