#include "common/spec/spec.h"

#include <cstdlib>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/spec/job_id.h"
#include "common/spec/reading.h"
#include "common/spec/resolved_spec.h"
#include "common/spec/s3_url.h"
#include "common/spec/urls.h"

namespace traind {
namespace {

// Also hub ids, relative paths and empty ones.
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

void MakeAbsolute(const Path& base, std::string* path) {
  const char* home = std::getenv("HOME");
  if (path->starts_with("~/") && home != nullptr) {
    path->replace(0, 1, home);
  } else if (!path->empty()) {
    std::error_code error;
    const Path resolved =
        std::filesystem::weakly_canonical((base / *path).parent_path(), error);
    *path = error ? base / *path : resolved / Path(*path).filename();
  }
}

// Returns true if a key of this kind takes `location` as a path on this
// machine.
bool IsPath(const Path& base, SpecPath::Kind kind, const Location& location) {
  if (location.is_supported_url()) return false;
  if (kind == SpecPath::Kind::kData) return true;
  if (location.is_job()) return false;
  if (kind == SpecPath::Kind::kHistory) return true;
  if (kind == SpecPath::Kind::kTokenizer && location.text() == kBytesTokenizer)
    return false;
  // A folder wins over a hub model of the same name, as in Transformers.
  return !location.is_hub_id() || Exists(base / location.text());
}

}  // namespace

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

absl::StatusOr<v1::JobSpec> LoadSpec(const Path& path,
                                     const std::vector<std::string>& overrides,
                                     std::set<std::string>* server_keys) {
  std::error_code error;
  if (const auto size = std::filesystem::file_size(path, error);
      !error && size > 4 * kMaxSpecBytes) {
    return BadSpec(path.string(), ": a spec file may have at most 1 MiB");
  }
  const absl::StatusOr<std::string> text =
      ReadFile(path == "-" ? "/dev/stdin" : path);
  if (!text.ok()) return BadSpec(text.status().message());
  v1::JobSpec spec;
  ASSIGN_OR_RETURN(const SpecReading reading,
                   ReadYaml(*text, path.string(), spec, overrides));
  const Path base = std::filesystem::absolute(path).parent_path();
  for (const SpecPath& reference : ReferencesOf(spec)) {
    const Location location = Location::Parse(*reference.value);
    if (location.is_server_path()) {
      if (server_keys != nullptr) server_keys->insert(reference.key);
      *reference.value = location.name();
    } else if (reference.kind != SpecPath::Kind::kData &&
               LooksLikeJobId(location.text()) &&
               !Exists(base / location.text())) {
      reference.value->insert(0, "job:");
    } else if (IsPath(base, reference.kind, location)) {
      MakeAbsolute(base, reference.value);
    }
  }
  if (spec.name().empty())
    spec.set_name(path == "-" ? "stdin" : path.stem().string());
  RETURN_IF_ERROR(reading.ErrorsWith(CompleteSpec(spec)));
  return spec;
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
