#include "client/job_reader.h"

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/proto_json.h"
#include "common/base/text.h"
#include "common/job/manifest.h"
#include "common/job/output_folder.h"
#include "common/spec/yaml.h"

namespace traind {
namespace {

absl::Status ReadFolder(const Path& folder, int points,
                        const JobReader::OnStep& on_step) {
  const Path path = OutputFolder(folder).metrics();
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  // A running job may be in the middle of a line.
  std::vector<std::string_view> lines = absl::StrSplit(file.bytes(), '\n');
  if (!lines.empty()) lines.pop_back();
  const int64_t count =
      points > 0 ? std::min<int64_t>(points, lines.size()) : lines.size();
  for (int64_t i = 1; i <= count; ++i) {
    const int64_t line = (i * std::ssize(lines) + count - 1) / count;
    v1::StepMetrics step;
    if (!FromJson(lines[line - 1], step).ok())
      return Failure(path.string(), ":", line, ": expected a step's metrics");
    on_step(step);
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::Job> JobInFolder(const Path& folder) {
  const OutputFolder output(std::filesystem::absolute(folder));
  v1::Job job;
  ASSIGN_OR_RETURN(const std::string text, ReadFile(output.spec()));
  ASSIGN_OR_RETURN(*job.mutable_spec(),
                   ParseSpec(text, output.spec().string()));
  job.set_name(job.spec().name());
  job.set_output_dir(Printable(output.root().string()));
  const v1::Summary summary = ReadSummary(output);
  job.set_id(summary.job_id());
  job.set_state(summary.state());
  if (job.state() == v1::Job::SUCCEEDED) {
    *job.mutable_summary() = summary;
    job.set_total_steps(summary.steps());
  }
  return job;
}

std::string IdIn(const std::string& name) {
  return std::string(absl::StripPrefix(name, "job:"));
}

}  // namespace

bool JobReader::NamesFolder(const std::string& name) const {
  // `download` names its folder after the job, which may have gone on since.
  const bool is_id =
      name.find_first_not_of("0123456789abcdef") == std::string::npos;
  return absl::StrContains(name, '/') ||
         (IsFolder(name) && (!is_id || invocation_.config.empty()));
}

absl::StatusOr<v1::Job> JobReader::Get(const std::string& name) {
  if (NamesFolder(name)) return JobInFolder(name);
  ASSIGN_OR_RETURN(const Client* coordinator, client());
  return coordinator->Get(IdIn(name));
}

absl::Status JobReader::ReadSteps(const std::string& name, int points,
                                  const OnStep& on_step) {
  if (NamesFolder(name)) return ReadFolder(name, points, on_step);
  ASSIGN_OR_RETURN(const Client* coordinator, client());
  return coordinator->ReadMetrics(IdIn(name), points, on_step);
}

absl::StatusOr<const Client*> JobReader::client() {
  if (client_ == nullptr) {
    ASSIGN_OR_RETURN(client_, Connect(invocation_));
  }
  return client_.get();
}

}  // namespace traind
