#include "common/job/slurm_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/fs/folders.h"

namespace traind {
namespace {

// A note's name is one of these words and its numbers, all joined by dots.
constexpr char kStart[] = "start";
constexpr char kSignal[] = "signal";
constexpr char kExit[] = "exit";
constexpr char kFailure[] = "failure";

void ReadNote(const Path& file, SlurmFolder::Notes& notes) {
  const std::string name = file.filename();
  const std::vector<std::string> words = absl::StrSplit(name, '.');
  std::vector<int> numbers(words.size() - 1);
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (!absl::SimpleAtoi(words[i + 1], &numbers[i])) return;
  }
  if (words[0] == kStart && numbers.size() == 1) {
    notes.started.insert(numbers[0]);
  } else if (words[0] == kSignal && numbers.size() == 1) {
    notes.signals.insert(numbers[0]);
  } else if (words[0] == kExit && numbers.size() == 4) {
    notes.exits[numbers[0]] = {.code = numbers[1], .signal = numbers[2]};
    if (numbers[3] != 0) notes.out_of_memory.insert(numbers[0]);
  } else if (words[0] == kFailure && numbers.size() == 1 &&
             notes.failure.empty()) {
    notes.failure = ReadFile(file).value_or("");
  }
}

}  // namespace

absl::Status SlurmFolder::WriteRequest(
    const v1::SlurmNodeRequest& request) const {
  RETURN_IF_ERROR(MakeFolders(root_.parent_path()));
  RETURN_IF_ERROR(MakeOneFolder(root_, 0700));
  return WriteFileAtomically(this->request(), request.SerializeAsString(),
                             0600);
}

absl::StatusOr<v1::SlurmNodeRequest> SlurmFolder::ReadRequest() const {
  ASSIGN_OR_RETURN(const std::string bytes, ReadFile(request()));
  v1::SlurmNodeRequest parsed;
  if (!parsed.ParseFromString(bytes) || parsed.ranks_per_node() < 1)
    return Failure(request().string(), ": is damaged");
  return parsed;
}

void SlurmFolder::Revoke() const { RemoveAll(request()); }

bool SlurmFolder::IsRevoked() const {
  // NFS answers ESTALE for a folder that another machine has removed, but also
  // in passing, so only a plain answer counts.
  return access(request().c_str(), F_OK) != 0 && errno == ENOENT;
}

absl::Status SlurmFolder::NoteStart(int node) const {
  return Note(absl::StrCat(kStart, ".", node));
}

absl::Status SlurmFolder::NoteSignal(int signal) const {
  return Note(absl::StrCat(kSignal, ".", signal));
}

absl::Status SlurmFolder::NoteExit(int rank, ExitStatus exit,
                                   bool out_of_memory) const {
  return Note(absl::StrCat(kExit, ".", rank, ".", exit.code, ".", exit.signal,
                           out_of_memory ? ".1" : ".0"));
}

absl::Status SlurmFolder::NoteFailure(int node,
                                      std::string_view message) const {
  return WriteFileAtomically(root_ / absl::StrCat(kFailure, ".", node),
                             message);
}

absl::Status SlurmFolder::Note(const std::string& name) const {
  return File::Open(root_ / name, O_WRONLY | O_CREAT).status();
}

void SlurmFolder::ReadNotes(Notes& notes) const {
  const std::vector<Path> files = ListFolder(root_);
  for (const Path& file : files) {
    ReadNote(file, notes);
    if (file == claim() && notes.claimant.empty())
      notes.claimant = ReadWord(file).value_or("");
  }
  if (!files.empty()) notes.files = static_cast<int>(files.size());
}

}  // namespace traind
