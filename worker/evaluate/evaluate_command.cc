#include "worker/evaluate/evaluate_command.h"

#include <algorithm>
#include <deque>
#include <set>
#include <utility>

#include "absl/strings/str_split.h"
#include "common/base/text.h"
#include "common/job/output_folder.h"
#include "common/spec/location.h"
#include "common/spec/spec.h"
#include "common/spec/task_spec.h"
#include "worker/data/formats/files.h"
#include "worker/data/shard_cache.h"
#include "worker/evaluate/report.h"
#include "worker/evaluate/scored_model.h"
#include "worker/generate/batch_generator.h"
#include "worker/generate/local_model.h"
#include "worker/generate/progress_lines.h"
#include "worker/job/named_model.h"
#include "worker/job/remembered_prompt.h"

namespace traind {
namespace {

constexpr int64_t kLongestDefaultExample = 4096;

absl::Status AddColumn(const std::string& assignment, v1::Columns& columns) {
  const auto [role, key] = std::pair<std::string, std::string>(
      absl::StrSplit(assignment, absl::MaxSplits('=', 1)));
  if (key.empty())
    return BadSpec(
        "--columns: expected ROLE=KEY, such as prompt=subject, and found '",
        assignment, "'");
  const google::protobuf::Descriptor& roles = *v1::Columns::descriptor();
  const google::protobuf::FieldDescriptor* field = roles.FindFieldByName(role);
  if (field == nullptr) {
    std::vector<std::string> names(roles.field_count());
    for (int i = 0; i < roles.field_count(); ++i)
      names[i] = roles.field(i)->name();
    return BadSpec("--columns: unknown role '", role, "'; ",
                   SuggestFrom(role, names));
  }
  const google::protobuf::Reflection& values = *v1::Columns::GetReflection();
  field->is_repeated() ? values.AddString(&columns, field, key)
                       : values.SetString(&columns, field, key);
  return absl::OkStatus();
}

void CheckOtherFlags(const EvaluateArguments& arguments, Checker& check) {
  const PromptArguments& prompting = arguments.prompting;
  const bool is_loss = arguments.metric == kLoss;
  for (const auto& [flag, given] : {std::pair("--raw", prompting.raw),
                                    {"--tools", !prompting.tools.empty()}}) {
    check.Require(!given || !is_loss, flag,
                  "does not apply to the metric loss, which reads the file as "
                  "training does");
  }
  check.Require(!arguments.max_seq_len || is_loss, "--max-seq-len",
                "applies only to the metric loss");
  check.Require(!arguments.batch_size || arguments.metric == kExactMatch,
                "--batch-size", "applies only to the metric exact_match");
  std::error_code missing;
  check.Require(!std::filesystem::equivalent(
                    arguments.data, arguments.save_examples, missing) &&
                    !IsFolder(arguments.save_examples),
                "--save-examples", "must name a file, and not that of --data");
}

absl::StatusOr<v1::TaskSpec> TaskOf(const EvaluateArguments& arguments) {
  v1::TaskSpec task;
  if (arguments.data.empty()) return BadSpec("--data: is empty");
  task.set_path(Location::Parse(arguments.data).is_supported_url()
                    ? arguments.data
                    : std::filesystem::absolute(arguments.data).string());
  task.set_name(Path(arguments.data).filename().string());
  task.set_subset(arguments.subset);
  task.set_split(arguments.split);
  if (arguments.encoding) task.set_encoding(*arguments.encoding);
  task.set_metric(arguments.metric);
  for (const std::string& assignment : arguments.columns)
    RETURN_IF_ERROR(AddColumn(assignment, *task.mutable_columns()));
  task.set_prompt(arguments.prompt_template.value_or(""));
  task.set_response(arguments.response_template.value_or(""));
  if (arguments.limit) task.set_limit(*arguments.limit);
  task.set_normalize(arguments.normalize);
  task.set_pattern(arguments.pattern);
  task.set_match(arguments.match);
  task.mutable_ignore()->Assign(arguments.ignore.begin(),
                                arguments.ignore.end());
  task.set_ignore_case(arguments.ignore_case);
  task.mutable_stop()->Assign(arguments.stop.begin(), arguments.stop.end());
  if (arguments.max_tokens) task.set_max_tokens(*arguments.max_tokens);
  FillTask(task);
  Checker check;
  check.OneLine("--data", task.path());
  CheckTask("--", task, check);
  CheckOtherFlags(arguments, check);
  RETURN_IF_ERROR(check.status());
  if (const absl::Status parsed = CheckRowTemplates(SourceOf(task));
      !parsed.ok()) {
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(parsed.message(), absl::MaxSplits(':', 1));
    return BadSpec("--", parts.first, "-template:", parts.second);
  }
  if (const absl::Status compiled = AnswerMatcher::Create(task).status();
      !compiled.ok())
    return BadSpec("--", compiled.message());
  return task;
}

// Is a model, with the data as its tokens.
struct Contestant {
  std::string name;
  ModelSource source;
  // Says how the file is read for this model.
  v1::TaskSpec spec;
  // Is the remembered system prompt that applies, if one does.
  std::string system;
  // Only the first is set under the metric loss, and only the second otherwise.
  Source samples;
  Task task;
};

// --revision applies to the models on the hub, --base to the adapters, and
// --checkpoint to the jobs.
absl::StatusOr<std::deque<Contestant>> OpenContestants(
    const EvaluateArguments& arguments, const Notify& notify) {
  std::deque<Contestant> contestants;
  bool has_hub_model = false, has_adapter = false, has_job = false;
  for (const std::string& name : arguments.models) {
    ASSIGN_OR_RETURN(const std::optional<Ancestor> local, FindNamedModel(name));
    ModelArguments model{name, local ? "" : arguments.model.revision,
                         arguments.model.base};
    if (local && !local->manifest_folder.empty() && !HoldsModel(name)) {
      model.checkpoint = arguments.model.checkpoint;
      has_job = true;
    }
    absl::StatusOr<ModelSource> source = OpenNamedModel(model, notify);
    if (!source.ok() && !model.base.empty()) {
      model.base.clear();
      if (auto whole = OpenNamedModel(model, notify);
          whole.ok() && !whole->adapter)
        source = std::move(whole);
    }
    RETURN_IF_ERROR(source.status());
    // A running job may remove its checkpoint before this model's turn.
    if (local) RETURN_IF_ERROR(source->FetchWeights());
    has_hub_model |= !local;
    has_adapter |= source->adapter.has_value();
    contestants.push_back({name, *std::move(source)});
  }
  Checker check;
  check.Require(has_hub_model || arguments.model.revision.empty(), "--revision",
                "none of the models is on the hub");
  check.Require(has_adapter || arguments.model.base.empty(), "--base",
                "none of the models is an adapter");
  check.Require(has_job || arguments.model.checkpoint.empty(), "--checkpoint",
                "none of the models is a job or its output folder");
  RETURN_IF_ERROR(check.status());
  return contestants;
}

// Each model is asked as its training asked it. One that remembers nothing is
// asked like the first that does, so that a base compares with its fine-tune.
absl::Status Recall(const EvaluateArguments& arguments,
                    const v1::TaskSpec& task, const Notify& notify,
                    std::deque<Contestant>& contestants) {
  std::vector<v1::SourceSpec> memories;
  for (Contestant& contestant : contestants) {
    contestant.spec = task;
    ASSIGN_OR_RETURN(
        memories.emplace_back(),
        Annotate(RememberedPrompt(contestant.source), contestant.name));
  }
  const auto remembers = [](const v1::SourceSpec& keys) {
    return keys.ByteSizeLong() > 0;
  };
  const auto first = std::ranges::find_if(memories, remembers);
  if (first == memories.end()) return absl::OkStatus();
  ASSIGN_OR_RETURN(
      const RecordProbe file,
      RecordProbe::OfSource(
          SourceOf(task), {},
          task.metric() == kChoice ? Purpose::kChoices : Purpose::kExamples,
          BuiltInFetchers(), notify));
  for (size_t i = 0; i < contestants.size(); ++i) {
    v1::SourceSpec memory = remembers(memories[i]) ? memories[i] : *first;
    if (!remembers(memories[i])) {
      notify(absl::StrCat("Notice: ", contestants[i].name, " is asked like ",
                          contestants[first - memories.begin()].name));
    }
    if (arguments.response_template == "") memory.clear_response();
    v1::SourceSpec keys = SourceOf(task);
    if (arguments.prompt_template != "")
      RecallShape(memory, file, "--prompt-template", notify, keys);
    v1::TaskSpec& spec = contestants[i].spec;
    spec.set_prompt(keys.prompt());
    spec.set_response(keys.response());
    if (keys.has_columns()) *spec.mutable_columns() = keys.columns();
    if (!arguments.prompting.system && file.Try(keys).value_or(false))
      contestants[i].system = memory.system();
  }
  return absl::OkStatus();
}

absl::Status LoadSamples(const EvaluateArguments& arguments,
                         const v1::TaskSpec& task, const Notify& notify,
                         std::deque<Contestant>& contestants) {
  // All models get the same examples, however long their contexts are.
  int64_t context = arguments.max_seq_len.value_or(kLongestDefaultExample);
  for (const Contestant& contestant : contestants) {
    const int64_t limit =
        contestant.source.architecture.max_position_embeddings;
    if (arguments.max_seq_len > limit)
      return BadSpec("--max-seq-len: ", contestant.name, " takes at most ",
                     limit);
    context = std::min(context, limit);
  }
  v1::DataSpec data;
  data.set_max_seq_len(context);
  for (Contestant& contestant : contestants) {
    ASSIGN_OR_RETURN(v1::SourceSpec keys, TemplateKeys(arguments.prompting));
    keys.MergeFrom(SourceOf(contestant.spec));
    keys.set_system(arguments.prompting.system.value_or(contestant.system));
    if (!contestant.system.empty())
      notify(RememberedSystemNotice(contestant.system));
    const ModelSource& model = contestant.source;
    ASSIGN_OR_RETURN(LoadedShard shard,
                     LoadShard(keys, data, SourceUse::kHeldOut, model.tokenizer,
                               BuiltInFetchers(), notify));
    if (const int32_t id = shard.shard.footer().highest_id;
        id >= model.architecture.vocab_size) {
      return Failure(task.path(), " has the token id ", id,
                     ", and the vocab_size of ", contestant.name, " is ",
                     model.architecture.vocab_size);
    }
    if (!shard.chat_template &&
        !(arguments.prompting.chat_template.empty() &&
          arguments.prompting.chat_template_kwargs.empty()))
      notify(
          NoEffectNotice("a chat template", "the data has no conversations"));
    ASSIGN_OR_RETURN(contestant.samples,
                     Source::Create(keys, data, std::move(shard)));
    for (const std::string& warning : contestant.samples.warnings())
      notify(warning);
  }
  return absl::OkStatus();
}

absl::Status LoadQuestions(const EvaluateArguments& arguments,
                           const Notify& notify,
                           std::deque<Contestant>& contestants) {
  std::set<bool> chats;
  for (Contestant& contestant : contestants) {
    v1::TaskSpec& task = contestant.spec;
    ASSIGN_OR_RETURN(const std::vector<PromptRow> rows,
                     ReadTaskRows(task, notify));
    ASSIGN_OR_RETURN(Prompter prompter,
                     Annotate(Prompter::Create(arguments.prompting,
                                               contestant.source, notify),
                              contestant.name));
    prompter.BorrowSystem(contestant.system);
    ASSIGN_OR_RETURN(
        contestant.task,
        Annotate(EncodeTask(task, rows, contestant.source, prompter),
                 contestant.name));
    chats.insert(prompter.chats());
  }
  if (chats.size() > 1)
    notify(
        "Notice: only some of the models have a chat template; to ask all "
        "alike, give --template or --raw");
  return absl::OkStatus();
}

absl::StatusOr<ModelResults> Score(const EvaluateArguments& arguments,
                                   const LocalDevice& device,
                                   const Notify& notify,
                                   Contestant& contestant) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Decoder> model,
                   device.Load(contestant.source, notify));
  const Progress progress = ProgressLines("Scoring " + contestant.name, notify);
  if (arguments.metric == kLoss)
    return ScoreLosses(contestant.samples, arguments.limit, *model, progress);
  const Task& task = contestant.task;
  const int wanted =
      std::min<int64_t>(arguments.batch_size.value_or(kDefaultBatchSize),
                        std::ssize(task.questions));
  // Choices need no slots, but they gain from weights that are laid out once.
  const int fitting = PrepareToGenerate(*model, wanted, task.most_tokens,
                                        device.memory_bytes());
  const int slots = arguments.batch_size ? wanted : fitting;
  return ScoreQuestions(task, *model, contestant.source, slots, progress);
}

absl::Status WriteExamples(const std::string& model,
                           const ModelResults& results, AtomicFile& file) {
  for (size_t i = 0; i < results.examples.size(); ++i) {
    nlohmann::ordered_json line = {{"model", model}, {"example", i}};
    line.update(results.examples[i]);
    RETURN_IF_ERROR(file.Write(line.dump(-1, ' ', /*ensure_ascii=*/false,
                                         Json::error_handler_t::replace) +
                               "\n"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status EvaluateCommand(const EvaluateArguments& arguments,
                             const Notify& notify, bool json,
                             std::ostream& out) {
  ASSIGN_OR_RETURN(const v1::TaskSpec task, TaskOf(arguments));
  std::unique_ptr<AtomicFile> saved;
  if (!arguments.save_examples.empty()) {
    ASSIGN_OR_RETURN(
        saved, Annotate(AtomicFile::Create(
                            std::filesystem::absolute(arguments.save_examples)),
                        "--save-examples"));
  }
  // What is said about the data would be said again for each model.
  std::set<std::string> told;
  const Notify notify_once = [&](const std::string& line) {
    if (told.insert(line).second) notify(line);
  };
  ASSIGN_OR_RETURN(std::deque<Contestant> contestants,
                   OpenContestants(arguments, notify));
  RETURN_IF_ERROR(Recall(arguments, task, notify_once, contestants));
  RETURN_IF_ERROR(arguments.metric == kLoss
                      ? LoadSamples(arguments, task, notify_once, contestants)
                      : LoadQuestions(arguments, notify_once, contestants));
  ASSIGN_OR_RETURN(const LocalDevice device,
                   LocalDevice::Open(arguments.device));
  std::vector<NamedObservations> scores;
  for (; !contestants.empty(); contestants.pop_front()) {
    Contestant& next = contestants.front();
    absl::StatusOr<ModelResults> results =
        Score(arguments, device, notify, next);
    // The scores so far may have taken hours.
    if (!results.ok() && !scores.empty())
      PrintScores(scores, arguments.metric, json, out);
    RETURN_IF_ERROR(Annotate(results.status(), next.name));
    for (const std::string& warning : results->warnings)
      notify(absl::StrCat("Warning: ", next.name, ": ", warning));
    if (saved) RETURN_IF_ERROR(WriteExamples(next.name, *results, *saved));
    scores.push_back({next.name, std::move(results->observations)});
  }
  PrintScores(scores, arguments.metric, json, out);
  return saved ? saved->Commit() : absl::OkStatus();
}

}  // namespace traind
