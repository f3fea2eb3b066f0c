#include "worker/push/lfs_upload.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <map>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "common/base/byte_progress.h"

namespace traind {
namespace {

constexpr char kLfsType[] = "application/vnd.git-lfs+json";
// One connection rarely fills a fast link.
constexpr int kPartsAtOnce = 4;
// Limits how often a file starts again with newly signed addresses.
constexpr int kMaxStarts = 3;

HttpCall PostLfs(const HubApi& hub, const std::string& url,
                 const std::string& body) {
  HttpCall call = hub.Post(url, kLfsType, body);
  call.headers.push_back(absl::StrCat("Accept: ", kLfsType));
  return call;
}

Json ObjectOf(const LocalFile& file) {
  return {{"oid", file.sha256}, {"size", file.bytes}};
}

// Returns what the hub wants done with the file, or null if it has the file.
// Each file is asked about at its turn, because the addresses expire.
absl::StatusOr<Json> AskForActions(const HubApi& hub, const LocalFile& file) {
  const std::string body =
      Serialize({{"operation", "upload"},
                 {"transfers", Json::array({"basic", "multipart"})},
                 {"objects", Json::array({ObjectOf(file)})},
                 {"hash_algo", "sha256"},
                 {"ref", {{"name", "main"}}}});
  const std::string task = "upload " + file.name;
  ASSIGN_OR_RETURN(
      const Json reply,
      hub.Ask(PostLfs(hub, hub.url() + ".git/info/lfs/objects/batch", body),
              task));
  const Json& object = At(reply, "/objects/0");
  if (!At(object, "/error").is_null())
    return Failure("cannot ", task,
                   hub.Quote(TextAt(object, "/error/message")));
  if (TextAt(object, "/oid") != file.sha256)
    return Failure("cannot ", task, ": the hub's reply is not about that file");
  return At(object, "/actions/upload").is_null() ? Json()
                                                 : At(object, "/actions");
}

// Carries out the actions for one file. An ABORTED error means that the hub's
// addresses no longer serve, so the hub has to be asked again.
class Upload {
 public:
  Upload(const HubApi& hub, const LocalFile& file)
      : hub_(hub),
        file_(file),
        progress_("Uploading " + file.name, file.bytes, hub.notify()) {}

  absl::Status Run(const Json& actions) {
    const std::string url =
        hub_.ThroughEndpoint(TextAt(actions, "/upload/href"));
    const Json& header = At(actions, "/upload/header");
    RETURN_IF_ERROR(header.contains("chunk_size")
                        ? SendParts(url, header)
                        : Put(url, 0, file_.bytes, file_.name).status());
    const std::string verify = TextAt(actions, "/verify/href");
    if (verify.empty()) return absl::OkStatus();
    const std::string body = Serialize(ObjectOf(file_));
    return hub_
        .Ask(hub_.Post(hub_.ThroughEndpoint(verify), kJsonType, body),
             "verify " + file_.name)
        .status();
  }

 private:
  // Returns the storage's tag of those bytes. The request has no token, because
  // its address is signed.
  absl::StatusOr<std::string> Put(const std::string& url, int64_t offset,
                                  int64_t bytes, const std::string& what) {
    int64_t counted = 0;
    const HttpCall call{.method = HttpCall::Method::kPut,
                        .url = url,
                        .upload = {&file_.file, offset, bytes},
                        .on_progress = [&](int64_t sent) {
                          progress_.Add(sent - std::exchange(counted, sent));
                          return true;
                        }};
    ASSIGN_OR_RETURN(const HttpReply reply, hub_.Send(call, "upload " + what));
    if (reply.ok()) return reply.Header("etag");
    const absl::Status refusal = hub_.Refusal(reply, "upload " + what);
    return reply.status == 403 ? absl::AbortedError(refusal.message())
                               : refusal;
  }

  // Returns the tags of the parts, in order.
  absl::StatusOr<std::vector<std::string>> PutAll(
      const std::vector<std::string>& urls, int64_t part_bytes) {
    const int64_t count = std::ssize(urls);
    std::vector<std::string> tags(count);
    std::atomic<int64_t> next = 0;
    const auto work = [&]() -> absl::Status {
      for (int64_t i = next++; i < count; i = next++) {
        const std::string what =
            absl::StrCat("part ", i + 1, " of ", file_.name);
        absl::StatusOr<std::string> tag =
            Put(urls[i], i * part_bytes,
                std::min(part_bytes, file_.bytes - i * part_bytes), what);
        if (tag.ok() && tag->empty())
          tag = Failure("the hub's storage gave no ETag for ", what);
        if (!tag.ok()) next = count;
        ASSIGN_OR_RETURN(tags[i], std::move(tag));
      }
      return absl::OkStatus();
    };
    std::vector<std::future<absl::Status>> workers(kPartsAtOnce);
    for (auto& worker : workers) worker = std::async(std::launch::async, work);
    absl::Status status;
    for (auto& worker : workers) status.Update(worker.get());
    RETURN_IF_ERROR(status);
    return tags;
  }

  absl::Status SendParts(const std::string& url, const Json& header) {
    // The hub writes the size as text, and pads the parts' numbers with zeros.
    const Json& size = header.at("chunk_size");
    int64_t part_bytes = 0;
    const bool has_size = absl::SimpleAtoi(
        size.is_string() ? size.get<std::string>() : size.dump(), &part_bytes);
    std::map<int64_t, std::string> numbered;
    for (const auto& [key, value] : header.items()) {
      if (int64_t number = 0;
          absl::SimpleAtoi(key, &number) && value.is_string())
        numbered[number] = value;
    }
    if (!has_size || part_bytes <= 0 ||
        std::ssize(numbered) != (file_.bytes - 1) / part_bytes + 1) {
      return Failure("cannot upload ", file_.name,
                     ": the hub's list of parts does not fit the file");
    }
    std::vector<std::string> urls;
    urls.reserve(numbered.size());
    for (auto& [number, address] : numbered) urls.push_back(std::move(address));
    ASSIGN_OR_RETURN(const std::vector<std::string> tags,
                     PutAll(urls, part_bytes));
    return Complete(url, tags);
  }

  absl::Status Complete(const std::string& url,
                        const std::vector<std::string>& tags) const {
    Json parts = Json::array();
    for (const std::string& tag : tags)
      parts.push_back({{"partNumber", parts.size() + 1}, {"etag", tag}});
    const std::string body =
        Serialize({{"oid", file_.sha256}, {"parts", parts}});
    HttpCall call = PostLfs(hub_, url, body);
    call.token.clear();
    absl::Status joined =
        hub_.Ask(call, "join the parts of " + file_.name).status();
    if (joined.ok() || absl::IsUnavailable(joined)) return joined;
    // A repeat is refused if the first request worked and its reply was lost.
    ASSIGN_OR_RETURN(const Json actions, AskForActions(hub_, file_));
    return actions.is_null() ? absl::OkStatus() : joined;
  }

  const HubApi& hub_;
  const LocalFile& file_;
  ByteProgress progress_;
};

}  // namespace

absl::Status UploadLfsObject(const HubApi& hub, const LocalFile& file) {
  for (int start = 1;; ++start) {
    ASSIGN_OR_RETURN(const Json actions, AskForActions(hub, file));
    if (actions.is_null()) {
      hub.notify()("The hub already has the contents of " + file.name);
      return absl::OkStatus();
    }
    hub.notify()(absl::StrCat("Uploading ", file.name, " (",
                              FormatBytes(file.bytes), ")"));
    absl::Status status = Upload(hub, file).Run(actions);
    if (!absl::IsAborted(status) || start == kMaxStarts) return status;
    hub.notify()(absl::StrCat("Notice: ", status.message(),
                              "; asking for new addresses"));
  }
}

}  // namespace traind
