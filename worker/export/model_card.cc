#include "worker/export/model_card.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/base/sha256.h"
#include "common/base/text.h"
#include "common/base/version.h"
#include "common/spec/dataset_url.h"
#include "common/spec/location.h"
#include "common/spec/prompt_keys.h"
#include "common/spec/yaml.h"

namespace traind {
namespace {

namespace pb = google::protobuf;

using Rows = std::vector<std::vector<std::string>>;

constexpr std::string_view kSealStart = "\n<!-- Written by traind: ";

std::string Sealed(std::string_view text) {
  return absl::StrCat(text, kSealStart, Sha256::Of(text).substr(0, 16),
                      " -->\n");
}

std::string_view WithoutSeal(std::string_view card) {
  return card.substr(0, card.rfind(kSealStart));
}

// Returns the part of a card from its first section on.
std::string_view SectionsOf(std::string_view card) {
  card = WithoutSeal(card);
  return card.substr(std::min(card.find("\n## "), card.size()));
}

// A sweep appends KEY=VALUE to a job's name, and the value may be a path.
std::string PublicJobName(const std::string& name) {
  const size_t equals = name.find('=');
  return equals == std::string::npos ? name
                                     : name.substr(0, name.rfind(' ', equals));
}

// These keys of the spec may name a file or a folder.
bool HoldsPath(const pb::FieldDescriptor& field) {
  static constexpr std::string_view kKeys[] = {
      "from", "labels", "path", "prompts", "teacher", "template", "tokenizer"};
  return field.cpp_type() == pb::FieldDescriptor::CPPTYPE_STRING &&
         !field.is_repeated() && std::ranges::count(kKeys, field.name()) > 0;
}

void HideFolders(pb::Message& message) {
  const pb::Reflection& reflection = *message.GetReflection();
  std::vector<const pb::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const pb::FieldDescriptor* field : fields) {
    if (HoldsPath(*field)) {
      reflection.SetString(&message, field,
                           PublicName(reflection.GetString(message, field)));
    }
    if (field->message_type() == nullptr || field->is_map()) continue;
    if (!field->is_repeated()) {
      HideFolders(*reflection.MutableMessage(&message, field));
      continue;
    }
    for (int i = 0; i < reflection.FieldSize(message, field); ++i)
      HideFolders(*reflection.MutableRepeatedMessage(&message, field, i));
  }
}

// Returns more backticks than `text` has in a row, and at least `least`.
std::string FenceFor(std::string_view text, size_t least) {
  std::string fence(least, '`');
  while (text.find(fence) != std::string_view::npos) fence += '`';
  return fence;
}

// Returns a code span, in which Markdown and HTML have no effect.
std::string Code(std::string_view text) {
  const std::string line = absl::StrReplaceAll(Printable(text), {{"\n", " "}});
  const std::string fence = FenceFor(line, 1);
  const char* space = fence.size() > 1 || line.empty() ? " " : "";
  return absl::StrCat(fence, space, line, space, fence);
}

// The first row is the heading. A table without further rows is left out.
std::string Table(Rows rows) {
  if (rows.size() < 2) return "";
  rows.emplace(rows.begin() + 1, rows[0].size(), "---");
  std::string text = "\n";
  for (std::vector<std::string>& row : rows) {
    for (std::string& cell : row) absl::StrReplaceAll({{"|", "\\|"}}, &cell);
    absl::StrAppend(&text, "| ", absl::StrJoin(row, " | "), " |\n");
  }
  return text;
}

std::string Section(std::string_view heading, std::string_view body) {
  return body.empty() ? "" : absl::StrCat("\n## ", heading, "\n", body);
}

std::string FrontMatter(const v1::Manifest& manifest,
                        const CardSubject& subject) {
  YAML::Emitter out;
  out << YAML::BeginMap << "library_name" << subject.library << "pipeline_tag"
      << "text-generation";
  const v1::JobSpec& spec = manifest.spec();
  // The hub refuses a card whose base is not one of its ids.
  if (Location::Parse(spec.model().from()).is_hub_id()) {
    out << "base_model" << YAML::DoubleQuoted << spec.model().from();
    if (subject.library == "peft") {
      out << "base_model_relation" << "adapter";
    } else if (spec.has_data() || subject.merged) {
      out << "base_model_relation" << "finetune";
    }
  }
  std::set<std::string> datasets;
  for (const auto* sources : {&spec.data().train(), &spec.replay().sources()}) {
    for (const v1::SourceSpec& source : *sources) {
      if (const auto url = DatasetUrl::Parse(source.path()); url.ok())
        datasets.insert(url->id);
    }
  }
  std::set<std::string> tags(spec.tags().begin(), spec.tags().end());
  tags.insert("traind");
  if (subject.library == "gguf") tags.insert("gguf");
  if (spec.model().has_lora()) tags.insert("lora");
  if (const std::string& type = spec.trainer().objective().type();
      !type.empty())
    tags.insert(type);
  for (const auto& [key, values] :
       {std::pair("datasets", &datasets), std::pair("tags", &tags)}) {
    if (values->empty()) continue;
    out << key << YAML::BeginSeq;
    for (const std::string& value : *values) out << YAML::DoubleQuoted << value;
    out << YAML::EndSeq;
  }
  out << YAML::EndMap;
  return absl::StrCat("---\n", out.c_str(), "\n---\n");
}

std::string Origin(const v1::Manifest& manifest, const v1::Summary& summary,
                   const CardSubject& subject) {
  const v1::ModelSpec& model = manifest.spec().model();
  std::string base = Code(PublicName(model.from()));
  if (!model.revision().empty())
    absl::StrAppend(&base, " at revision ", Code(model.revision()));
  std::string text;
  if (subject.library == "peft") {
    text = absl::StrCat("This is a LoRA adapter for ", base, ".");
  } else if (subject.merged) {
    text = absl::StrCat("This is ", base, " with a LoRA adapter merged in.");
  } else if (model.has_config()) {
    text = "This model was trained from scratch.";
  } else if (manifest.spec().has_data()) {
    text = absl::StrCat("This model is a fine-tune of ", base, ".");
  } else if (!model.from().empty()) {
    text = absl::StrCat("This model was converted from ", base, ".");
  }
  if (manifest.spec().has_data()) {
    absl::StrAppend(
        &text, " It was trained with traind for ",
        summary.best_step() > 0 ? summary.best_step() : manifest.step(),
        " steps.");
    if (summary.job_id().empty())
      text += " It comes from a checkpoint, and has no final results.";
  }
  if (!subject.weight_type.empty())
    absl::StrAppend(&text, " Its weights are in ", subject.weight_type, ".");
  return absl::StrCat("\n", text, "\n");
}

std::string Data(const v1::Manifest& manifest) {
  std::map<std::string, int64_t> samples;
  for (const v1::StreamState::Source& source : manifest.stream().sources())
    samples[source.role() + "/" + source.name()] = source.samples();
  Rows rows = {{"Source", "From", "Use", "Samples"}};
  const auto add = [&](const auto& sources, const std::string& role,
                       const char* use) {
    for (const v1::SourceSpec& source : sources) {
      const auto found = samples.find(role + "/" + source.name());
      rows.push_back(
          {Code(source.name()), Code(PublicName(source.path())), use,
           found == samples.end() ? "" : absl::StrCat(found->second)});
    }
  };
  const v1::JobSpec& spec = manifest.spec();
  add(spec.data().train(), "train", "Training");
  add(spec.replay().sources(), "replay", "Replay");
  add(spec.data().eval(), "held_out", "Held out");
  add(spec.replay().eval(), "held_out", "Held out");
  for (const v1::SeenSource& seen : manifest.seen_before()) {
    if (seen.held_out()) continue;
    rows.push_back({Code(seen.source().name()),
                    Code(PublicName(seen.source().path())),
                    "Training, by an earlier job", ""});
  }
  return Table(std::move(rows));
}

std::string Settings(v1::JobSpec spec) {
  if (!spec.has_data()) return "";
  // These say how the job was run, and nothing about the model.
  spec.clear_priority();
  spec.clear_max_restarts();
  spec.clear_checkpoint();
  spec.clear_timeouts();
  spec.clear_report();
  spec.mutable_eval()->clear_sample_prompts();
  spec.set_name(PublicJobName(spec.name()));
  HideFolders(spec);
  const std::string yaml = FormatSpec(spec);
  const std::string fence = FenceFor(yaml, 3);
  return absl::StrCat("\nThis is the job's spec for traind ", kVersion,
                      ", with its defaults, and with files named without their "
                      "folders.\n\n",
                      fence, "yaml\n", yaml, fence, "\n");
}

std::string Prompt(const v1::JobSpec& spec) {
  const v1::SourceSpec keys = SharedPromptKeys(spec.data());
  std::string text;
  for (const auto& [lead, value] :
       {std::pair(
            "The model was trained with this system prompt, so give it too:",
            &keys.system()),
        {"This Jinja template made the user's turn from each record:",
         &keys.prompt()}}) {
    if (value->empty()) continue;
    const std::string fence = FenceFor(*value, 3);
    absl::StrAppend(&text, "\n", lead, "\n\n", fence, "\n", Printable(*value),
                    "\n", fence, "\n");
  }
  return text;
}

std::string FormatScore(const v1::TaskScore& score) {
  return absl::StrFormat("%.4f ± %.4f", score.value(), score.standard_error());
}

std::string Results(const v1::Summary& summary) {
  Rows losses = {{"Held-out set", "Loss before", "Loss after"}};
  for (const auto& [name, loss] : std::map<std::string, v1::HeldOutLoss>(
           summary.eval().begin(), summary.eval().end())) {
    losses.push_back({Code(name), absl::StrFormat("%.4f", loss.before()),
                      absl::StrFormat("%.4f", loss.after())});
  }
  Rows scores = {{"Task", "Metric", "Examples", "Before", "After"}};
  for (const auto& [name, task] : std::map<std::string, v1::TaskResult>(
           summary.tasks().begin(), summary.tasks().end())) {
    scores.push_back({Code(name), Code(task.after().metric()),
                      absl::StrCat(task.after().examples()),
                      task.has_before() ? FormatScore(task.before()) : "",
                      FormatScore(task.after())});
  }
  const std::string tables = Table(std::move(losses)) + Table(scores);
  if (tables.empty()) return "";
  return absl::StrCat(
      "\nThe job measured these on the weights as it trained them.",
      scores.size() > 1 ? " A score has its standard error." : "", "\n",
      tables);
}

}  // namespace

std::string PublicName(std::string_view reference) {
  const Location location = Location::Parse(reference);
  if (!location.is_absolute_path() && !location.is_server_path() &&
      location.scheme() != "s3")
    return std::string(reference);
  std::filesystem::path path = location.name();
  if (!path.has_filename()) path = path.parent_path();
  return path.filename().string();
}

std::string ModelCard(const v1::Manifest& manifest, const v1::Summary& summary,
                      const CardSubject& subject) {
  std::string title = subject.title.empty()
                          ? PublicJobName(manifest.spec().name())
                          : subject.title;
  if (title.empty()) title = "model";
  return Sealed(absl::StrCat(
      FrontMatter(manifest, subject), "\n# ", Code(title), "\n",
      Origin(manifest, summary, subject),
      Section("Prompt", Prompt(manifest.spec())),
      Section("Results", Results(summary)), Section("Data", Data(manifest)),
      Section("Settings", Settings(manifest.spec())),
      SectionsOf(subject.earlier_card)));
}

bool IsTraindCard(std::string_view text) { return WithoutSeal(text) != text; }

bool IsUneditedCard(std::string_view text) {
  return Sealed(WithoutSeal(text)) == text;
}

std::string ModelCard(const v1::Manifest& manifest, const v1::Summary& summary,
                      bool is_adapter) {
  return ModelCard(
      manifest, summary,
      CardSubject{.library = is_adapter ? "peft" : "transformers",
                  .merged = !is_adapter && manifest.spec().model().has_lora()});
}

}  // namespace traind
