#include "common/spec/spec.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/spec/references.h"
#include "common/spec/s3_url.h"
#include "common/spec/urls.h"

namespace traind {

std::vector<SpecPath> ReferencesOf(v1::JobSpec& spec) {
  using Kind = SpecPath::Kind;
  v1::ModelSpec& model = *spec.mutable_model();
  std::vector<SpecPath> all = {
      {"model.from", model.mutable_from(), Kind::kModel},
      {"model.tokenizer", model.mutable_tokenizer(), Kind::kTokenizer}};
  if (spec.has_replay())
    all.push_back(
        {"replay.from", spec.mutable_replay()->mutable_from(), Kind::kHistory});
  if (spec.replay().has_generate()) {
    all.push_back({"replay.generate.prompts",
                   spec.mutable_replay()->mutable_generate()->mutable_prompts(),
                   Kind::kData});
  }
  if (spec.trainer().has_objective()) {
    all.push_back(
        {kTeacherKey,
         spec.mutable_trainer()->mutable_objective()->mutable_teacher(),
         Kind::kModel});
  }
  for (int i = 0; i < spec.eval().tasks_size(); ++i) {
    all.push_back({absl::StrCat("eval.tasks[", i, "].path"),
                   spec.mutable_eval()->mutable_tasks(i)->mutable_path(),
                   Kind::kData});
  }
  for (const auto& [key, source] : SourcesOf(spec)) {
    all.push_back({key + ".path", source->mutable_path(), Kind::kData});
    all.push_back({key + ".labels", source->mutable_labels(), Kind::kData});
    if (IsTemplateFile(source->template_())) {
      all.push_back(
          {key + ".template", source->mutable_template_(), Kind::kData});
    }
  }
  return all;
}

std::vector<std::pair<std::string, v1::SourceSpec*>> SourcesOf(
    v1::JobSpec& spec) {
  std::vector<std::pair<std::string, v1::SourceSpec*>> sources;
  const auto add = [&](std::string_view key, auto& list) {
    for (int i = 0; i < list.size(); ++i) {
      sources.emplace_back(absl::StrCat(key, "[", i, "]"), &list[i]);
    }
  };
  add("data.train", *spec.mutable_data()->mutable_train());
  add("data.eval", *spec.mutable_data()->mutable_eval());
  if (spec.has_replay()) {
    add("replay.sources", *spec.mutable_replay()->mutable_sources());
    add("replay.eval", *spec.mutable_replay()->mutable_eval());
  }
  return sources;
}

std::vector<SpecPath> PathsOf(v1::JobSpec& spec) {
  std::vector<SpecPath> paths = ReferencesOf(spec);
  std::erase_if(paths, [](const SpecPath& path) {
    return !Location::Parse(*path.value).is_absolute_path();
  });
  return paths;
}

std::vector<SpecPath> JobsNamedIn(v1::JobSpec& spec) {
  std::vector<SpecPath> jobs = ReferencesOf(spec);
  std::erase_if(jobs, [](const SpecPath& path) {
    return !Location::Parse(*path.value).is_job();
  });
  return jobs;
}

std::vector<SpecPath> S3InputsOf(v1::JobSpec& spec) {
  std::vector<SpecPath> inputs = ReferencesOf(spec);
  std::erase_if(inputs,
                [](const SpecPath& path) { return !IsS3Url(*path.value); });
  return inputs;
}

absl::Status RefuseJobNames(v1::JobSpec spec) {
  const std::vector<SpecPath> jobs = JobsNamedIn(spec);
  if (jobs.empty()) return absl::OkStatus();
  return BadSpec(jobs[0].key,
                 ": job:ID needs a coordinator; give --config, or name the "
                 "job's output folder");
}

absl::Duration DurationOf(const std::string& time) {
  absl::Duration duration;
  return absl::ParseDuration(time, &duration) ? duration
                                              : absl::InfiniteDuration();
}

Path WithoutCompression(Path path) {
  const std::string last = absl::AsciiStrToLower(path.extension().string());
  if (last == ".gz" || last == ".zst" || last == ".zstd")
    path.replace_extension();
  return path;
}

std::vector<std::string> TemplateNames() {
  return {"plain",  "alpaca", "chatml",   "qwen2.5", "qwen3",
          "llama2", "llama3", "llama3.1", "mistral"};
}

bool IsTemplateFile(std::string_view value) {
  const std::string extension =
      absl::AsciiStrToLower(Path(value).extension().string());
  return absl::StrContains(value, '/') ||
         (extension.size() > 1 && absl::ascii_isalpha(extension[1]));
}

std::string NoEffectNotice(std::string_view key, std::string_view why) {
  return absl::StrCat("Notice: ", key, " has no effect: ", why);
}

}  // namespace traind
