#include "worker/dist/collective_error.h"

#include <algorithm>
#include <initializer_list>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

namespace traind {
namespace {

bool HasAny(std::string_view text,
            std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) {
    return absl::StrContainsIgnoreCase(text, part);
  });
}

std::string OnOneLine(std::string_view text) {
  std::string line(text);
  std::ranges::replace(line, '\n', ' ');
  absl::RemoveExtraAsciiWhitespace(&line);
  return line;
}

// PyTorch gives NCCL's result, a general sentence about that result, and then
// NCCL's own account after "Last error:".
bool BlamesPeer(std::string_view message) {
  if (HasAny(message, {"ncclUnhandledCudaError", "ncclInvalid"})) return false;
  if (HasAny(message,
             {"ncclRemoteError", "communicator was aborted", "store->get"})) {
    return true;
  }
  // The general sentence about a system error always mentions sockets.
  const size_t account = message.find("Last error:");
  return account != std::string_view::npos &&
         HasAny(message.substr(account),
                {"socketStartConnect", "socketPollConnect", "socketProgress",
                 "remote peer", "connection refused", "connection reset",
                 "broken pipe"});
}

}  // namespace

absl::Status CollectiveError(std::string_view message) {
  // The backtrace may name NCCL whatever the cause is.
  message = message.substr(0, message.find("\nException raised from"));
  if (absl::StrContains(message, "/dev/shm")) {
    return Failure(
        "NCCL has run out of shared memory; enlarge /dev/shm, on Kubernetes "
        "with the setting shared_memory");
  }
  const bool from_nccl = absl::StrContains(message, "NCCL");
  const std::string cause =
      from_nccl ? OnOneLine(message)
                : std::string(message.substr(0, message.find('\n')));
  if (HasAny(cause, {"out of memory", "failed to CUDA calloc"})) {
    return Failure("out of memory for a collective (", cause,
                   "); lower trainer.micro_batch_size, or see what else uses "
                   "the GPU");
  }
  // A kernel's fault shows in whichever call to CUDA comes next.
  const bool own =
      from_nccl ? !BlamesPeer(message) : absl::StrContains(cause, "CUDA error");
  const std::string text = "a collective failed: " + cause;
  return own ? Failure(text) : absl::AbortedError(text);
}

}  // namespace traind
