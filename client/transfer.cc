// The client's uploads and downloads.

#include <fcntl.h>
#include <unistd.h>
#include <map>
#include "client/client.h"
#include "client/connection.h"
#include "common/base/sha256.h"
#include "common/fs/folders.h"

namespace traind {
namespace {

using Stub = Connection::Stub;

// `visit` returns false to stop.
absl::Status ForEachPart(const Path& path,
                         absl::FunctionRef<bool(std::string_view)> visit) {
  ASSIGN_OR_RETURN(const File file, File::Open(path, O_RDONLY));
  std::string part(1 << 20, '\0');
  while (true) {
    const ssize_t count = read(file.descriptor(), part.data(), part.size());
    if (count < 0) return FileError(path);
    if (count == 0 || !visit(std::string_view(part).substr(0, count)))
      return absl::OkStatus();
  }
}

absl::StatusOr<v1::UploadEntry> Describe(const Client::LocalFile& file) {
  if (!IsSafeRelativeName(file.name))
    return Failure(file.path.string(), ": its name is not plain text");
  std::error_code missing;
  if (std::filesystem::is_other(file.path, missing))
    return Failure(file.path.string(), " is not a regular file");
  v1::UploadEntry entry;
  Sha256 digest;
  RETURN_IF_ERROR(ForEachPart(file.path, [&](std::string_view part) {
    digest.Add(part);
    entry.set_bytes(entry.bytes() + std::ssize(part));
    return true;
  }));
  entry.set_name(file.name);
  entry.set_sha256(digest.Finish());
  return entry;
}

absl::Status Send(const Path& path, const v1::UploadEntry& entry, Stub& stub,
                  grpc::ClientContext& context) {
  v1::UploadFileResponse response;
  const auto writer = stub.UploadFile(&context, &response);
  v1::UploadFileRequest request;
  *request.mutable_file() = entry;
  writer->Write(request);
  request.clear_file();
  absl::Status status = ForEachPart(path, [&](std::string_view part) {
    request.set_data(part);
    return writer->Write(request);
  });
  writer->WritesDone();
  status.Update(Annotate(FromGrpc(writer->Finish()), path.string()));
  return status;
}

// Puts the parts of a download together.
class Receiver {
 public:
  explicit Receiver(Path folder) : folder_(std::move(folder)) {}

  absl::Status Take(const v1::DownloadJobResponse& part) {
    if (file_ == nullptr) {
      if (!IsSafeRelativeName(part.name()))
        return Failure("the coordinator sent the bad file name '", part.name(),
                       "'");
      const Path path = folder_ / part.name();
      RETURN_IF_ERROR(MakeFolders(path.parent_path()));
      ASSIGN_OR_RETURN(file_, AtomicFile::Create(path));
      digest_ = Sha256();
    }
    digest_.Add(part.data());
    RETURN_IF_ERROR(file_->Write(part.data()));
    if (part.sha256().empty()) return absl::OkStatus();
    if (part.sha256() != digest_.Finish())
      return absl::DataLossError(part.name() + " fails its checksum");
    return std::exchange(file_, nullptr)->Commit();
  }

 private:
  const Path folder_;
  std::unique_ptr<AtomicFile> file_;
  Sha256 digest_;
};

}  // namespace

absl::StatusOr<std::string> Client::Upload(
    const std::vector<LocalFile>& files,
    const std::function<void(const LocalFile&, int64_t)>& on_send) const {
  v1::StageUploadRequest request;
  std::map<std::string, int> by_digest;
  for (const LocalFile& file : files) {
    ASSIGN_OR_RETURN(v1::UploadEntry entry, Describe(file));
    by_digest[entry.sha256()] = request.files_size();
    *request.add_files() = std::move(entry);
  }
  // A deletion meanwhile may sweep away what was sent and not yet staged.
  for (int round = 0; round < 4; ++round) {
    ASSIGN_OR_RETURN(const auto staged,
                     connection_->Call(&Stub::StageUpload, request));
    if (staged.missing().empty()) return staged.folder();
    for (const std::string& digest : staged.missing()) {
      const int i = by_digest[digest];
      on_send(files[i], request.files(i).bytes());
      RETURN_IF_ERROR(
          connection_->Retry([&](Stub& stub, grpc::ClientContext& context) {
            return Send(files[i].path, request.files(i), stub, context);
          }));
    }
  }
  return Failure("the coordinator does not keep the files that were uploaded");
}

absl::Status Client::Download(
    const v1::DownloadJobRequest& request, const Path& folder,
    const std::function<void(int64_t, int64_t)>& on_progress) const {
  return connection_->Retry([&](Stub& stub, grpc::ClientContext& context) {
    const auto reader = stub.DownloadJob(&context, request);
    Receiver receiver(folder);
    absl::Status status;
    int64_t bytes = 0;
    for (v1::DownloadJobResponse part; status.ok() && reader->Read(&part);) {
      status = receiver.Take(part);
      bytes += std::ssize(part.data());
      if (on_progress) on_progress(bytes, part.total_bytes());
    }
    if (!status.ok()) context.TryCancel();
    status.Update(FromGrpc(reader->Finish()));
    return status;
  });
}

}  // namespace traind
