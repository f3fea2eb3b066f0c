#include "server/files/results.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <vector>
#include "common/base/sha256.h"
#include "common/base/text.h"
#include "common/fs/disk.h"
#include "common/fs/folders.h"
#include "common/job/ancestor.h"
#include "common/job/job_state.h"
#include "common/job/kept_inputs.h"
#include "common/job/manifest.h"
#include "common/job/output_folder.h"
#include "common/job/result_files.h"

namespace traind {
namespace {

// Spelt out, it may be four times as long.
constexpr int64_t kLogBytesInAReply = 512 << 10;
constexpr int64_t kTailBytes = 64 << 10;
constexpr int64_t kPartBytes = 1 << 20;

struct OpenFile {
  absl::StatusOr<std::string> Read(int64_t offset, int64_t most) const {
    std::string data(std::clamp<int64_t>(bytes - offset, 0, most), '\0');
    RETURN_IF_ERROR(file.ReadAt(offset, data.size(), data.data()));
    return data;
  }

  File file;
  int64_t bytes;
};

absl::StatusOr<OpenFile> OpenPlainFile(const Path& path) {
  ASSIGN_OR_RETURN(File file, File::Open(path, O_RDONLY | O_NONBLOCK));
  // Asking about the open file leaves no time to swap in a link.
  std::error_code error;
  const Path opened = std::filesystem::read_symlink(
      absl::StrCat("/proc/self/fd/", file.descriptor()), error);
  struct stat info;
  if (opened != path || fstat(file.descriptor(), &info) != 0 ||
      !S_ISREG(info.st_mode)) {
    return absl::PermissionDeniedError(
        path.string() + " is no plain file, or is reached through a link");
  }
  return OpenFile{std::move(file), info.st_size};
}

absl::Status SendFile(
    const Path& root, const OpenFile& file, int64_t total_bytes,
    absl::FunctionRef<bool(const v1::DownloadJobResponse&)> send) {
  const Path& path = file.file.path();
  v1::DownloadJobResponse part;
  part.set_total_bytes(total_bytes);
  part.set_name(path.lexically_relative(root).string());
  if (!IsSafeRelativeName(part.name()))
    return Failure(path.string(), ": its name is not plain text");
  Sha256 digest;
  for (int64_t offset = 0; part.sha256().empty(); offset += kPartBytes) {
    ASSIGN_OR_RETURN(*part.mutable_data(), file.Read(offset, kPartBytes));
    digest.Add(part.data());
    if (offset + kPartBytes >= file.bytes) part.set_sha256(digest.Finish());
    if (!send(part)) return absl::CancelledError();
  }
  return absl::OkStatus();
}

// Adds the files of a model's folder, or of any other.
void AddFiles(const Path& folder, std::vector<Path>& files) {
  std::ranges::copy(ListFolder(folder), std::back_inserter(files));
  std::ranges::copy(ListFolder(folder / "additional_chat_templates"),
                    std::back_inserter(files));
}

// Returns DATA_LOSS if a model or an adapter cannot be loaded.
absl::Status CheckLoadable(const Path& folder) {
  RETURN_IF_ERROR(CheckWeightsFiles(folder));
  if (!HoldsModel(folder))
    return absl::DataLossError(folder.string() + " has lost its config");
  for (const char* name : {kConfigFile, kAdapterConfigFile}) {
    if (!Exists(folder / name)) continue;
    ASSIGN_OR_RETURN(const OpenFile file, OpenPlainFile(folder / name));
    ASSIGN_OR_RETURN(const std::string text, file.Read(0, kPartBytes));
    if (file.bytes <= kPartBytes && !nlohmann::json::accept(text)) {
      return absl::DataLossError((folder / name).string() +
                                 " is not valid JSON");
    }
  }
  return absl::OkStatus();
}

// Returns DATA_LOSS if another run could put back a file that is missing.
// Without a checkpoint it could not, and the weights are worth having all the
// same.
absl::Status CheckRepairableFiles(const OutputFolder& output) {
  ASSIGN_OR_RETURN(const std::optional<v1::Manifest> manifest,
                   ReadNewestManifest(output));
  if (!manifest) return absl::OkStatus();
  std::vector<Path> files = {output.summary(), output.metrics()};
  for (const v1::Manifest::File& file : manifest->files()) {
    if (file.name().starts_with("tokenizer") || file.name().ends_with(".jinja"))
      files.push_back(output.result() / file.name());
  }
  const auto missing = std::ranges::find_if_not(files, Exists);
  if (missing == files.end()) return absl::OkStatus();
  return absl::DataLossError(missing->string() + " is missing");
}

// Fails if the job has succeeded, and its result is no longer all there.
absl::Status CheckResult(const v1::Job& job) {
  if (job.state() != v1::Job::SUCCEEDED) return absl::OkStatus();
  const OutputFolder output(job.output_dir());
  for (const Path& folder : {output.model(), output.adapter()}) {
    if (folder != output.result() && !Exists(folder)) continue;
    absl::Status status = CheckLoadable(folder);
    if (status.ok()) status = CheckRepairableFiles(output);
    if (!absl::IsDataLoss(status)) RETURN_IF_ERROR(status);
    if (status.ok()) continue;
    return Failure("job ", job.id(), " has no whole result: ", status.message(),
                   output.ListCheckpoints().empty()
                       ? ", and no checkpoint is left to export it from"
                       : "; submit its spec again with --output-dir server:" +
                             job.output_dir() + " to export it again");
  }
  return absl::OkStatus();
}

// An open file stays readable even if the job prunes its checkpoint. It is an
// error if the job did so before all were open.
absl::StatusOr<std::vector<OpenFile>> OpenModel(const v1::Job& job) {
  const OutputFolder output(job.output_dir());
  ASSIGN_OR_RETURN(const Ancestor found,
                   FindAncestor(output.root(), /*pre_anneal=*/false));
  std::vector<Path> folders = {found.model};
  if (found.model != found.checkpoint)
    folders = {output.model(), output.adapter()};
  std::vector<Path> paths;
  for (const Path& folder : folders) AddFiles(folder, paths);
  for (const Path& path :
       {output.spec(), output.summary(), output.manifest()}) {
    if (Exists(path)) paths.push_back(path);
  }
  std::vector<OpenFile> files;
  for (const Path& path : paths) {
    if (IsFolder(path) || path.extension() == ".optimizer") continue;
    ASSIGN_OR_RETURN(OpenFile file, OpenPlainFile(path));
    files.push_back(std::move(file));
  }
  if (!HoldsModel(found.model)) {
    return absl::NotFoundError(absl::StrCat(
        "job ", job.id(), " has no model or checkpoint in ", job.output_dir()));
  }
  if (found.model != found.checkpoint) RETURN_IF_ERROR(CheckResult(job));
  return files;
}

}  // namespace

absl::StatusOr<v1::ReadLogsResponse> ReadJobLogs(
    const v1::Job& job, const v1::ReadLogsRequest& request) {
  std::map<std::pair<int, int>, int64_t> offsets;
  for (const v1::LogChunk& chunk : request.after()) {
    if (chunk.offset() < 0) return BadSpec("after: has a negative offset");
    offsets[{chunk.attempt(), chunk.rank()}] = chunk.offset();
  }
  v1::ReadLogsResponse response;
  response.set_final(IsFinal(job.state()));
  const OutputFolder output(job.output_dir());
  int64_t room = kLogBytesInAReply;
  const DiskWatch watch;
  const std::vector<OutputFolder::Log> logs = output.ListLogs();
  RETURN_IF_ERROR(DiskWatch::Check());
  for (const auto [attempt, rank] : logs) {
    if (attempt > job.attempt() ||
        (request.has_attempt() && attempt != request.attempt()) ||
        (request.has_rank() && rank != request.rank())) {
      continue;
    }
    ASSIGN_OR_RETURN(const OpenFile log,
                     OpenPlainFile(output.RankLog(attempt, rank)));
    const int64_t offset = offsets[{attempt, rank}];
    ASSIGN_OR_RETURN(std::string text, log.Read(offset, room));
    const bool cut = std::ssize(text) == room;
    const bool growing = attempt == job.attempt() && HasRanks(job.state());
    // A line is split only if it is longer than a whole reply.
    const size_t whole = text.rfind('\n') + 1;
    if ((cut || growing) && (whole > 0 || std::ssize(text) < kLogBytesInAReply))
      text.resize(whole);
    if (!text.empty()) {
      v1::LogChunk& chunk = *response.add_chunks();
      chunk.set_attempt(attempt);
      chunk.set_rank(rank);
      chunk.set_offset(offset + std::ssize(text));
      chunk.set_text(Printable(text));
    }
    if (cut) break;
    room -= std::ssize(text);
  }
  return response;
}

absl::StatusOr<std::string> ReadLogTail(const v1::Job& job, int attempt,
                                        int rank) {
  const Path path = OutputFolder(job.output_dir()).RankLog(attempt, rank);
  // A later attempt in this folder is another job's.
  if (attempt > job.attempt() || !Exists(path)) return "";
  ASSIGN_OR_RETURN(const OpenFile log, OpenPlainFile(path));
  const int64_t offset = std::max<int64_t>(0, log.bytes - kTailBytes);
  ASSIGN_OR_RETURN(const std::string text, log.Read(offset, kTailBytes));
  return Printable(text.substr(offset > 0 ? text.find('\n') + 1 : 0));
}

absl::Status SendJobFiles(
    const v1::Job& job, bool with_checkpoints,
    absl::FunctionRef<bool(const v1::DownloadJobResponse&)> send) {
  if (HasRanks(job.state())) {
    return Failure("job ", job.id(), " is ", v1::Job::State_Name(job.state()),
                   "; wait for it, or pause it");
  }
  const DiskWatch watch;
  const OutputFolder output(job.output_dir());
  std::vector<Path> folders = {output.model(), output.adapter(), output.logs(),
                               output.tensorboard()};
  if (with_checkpoints)
    std::ranges::copy(output.ListCheckpoints(), std::back_inserter(folders));
  std::vector<Path> files = {
      output.spec(),     output.metrics(),          output.summary(),
      output.manifest(), output.generated_replay(), output.spec_changes()};
  std::ranges::move(ListFilesBelow(output.kept_inputs()),
                    std::back_inserter(files));
  if (with_checkpoints) {
    files.push_back(output.reference_log_probs());
    std::ranges::move(ListFilesBelow(output.earlier_results()),
                      std::back_inserter(files));
  }
  std::erase_if(files, [](const Path& file) { return !Exists(file); });
  for (const Path& folder : folders) AddFiles(folder, files);
  std::erase_if(files, IsFolder);
  const absl::Status whole = CheckResult(job);
  RETURN_IF_ERROR(DiskWatch::Check());
  if (files.empty())
    return Failure("job ", job.id(), " has no files in ", job.output_dir());
  RETURN_IF_ERROR(whole);
  for (const Path& path : files) {
    ASSIGN_OR_RETURN(const OpenFile file, OpenPlainFile(path));
    RETURN_IF_ERROR(SendFile(output.root(), file, /*total_bytes=*/0, send));
  }
  return absl::OkStatus();
}

absl::Status SendJobModel(
    const v1::Job& job,
    absl::FunctionRef<bool(const v1::DownloadJobResponse&)> send) {
  const auto open = [&] {
    return WatchingDisk([&] { return OpenModel(job); });
  };
  absl::StatusOr<std::vector<OpenFile>> files = open();
  // A file that is pruned just after it was opened looks like a link.
  for (int tries = 1; !files.ok() && tries < 5; ++tries) files = open();
  RETURN_IF_ERROR(files.status());
  int64_t total_bytes = 0;
  for (const OpenFile& file : *files) total_bytes += file.bytes;
  for (const OpenFile& file : *files)
    RETURN_IF_ERROR(SendFile(job.output_dir(), file, total_bytes, send));
  return absl::OkStatus();
}

}  // namespace traind
