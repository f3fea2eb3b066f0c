#include "worker/data/formats/scratch_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

namespace traind {

absl::StatusOr<ScratchFile> ScratchFile::Create(const Path& folder) {
  // Network file systems lack O_TMPFILE.
  std::string name = folder / "scratch-XXXXXX";
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor < 0) return FileError(folder);
  close(descriptor);
  absl::StatusOr<File> file = File::Open(name, O_RDWR);
  unlink(name.c_str());
  RETURN_IF_ERROR(file.status());
  return ScratchFile(*std::move(file));
}

absl::StatusOr<MappedFile> ScratchFile::Map() const {
  return MappedFile::Open(absl::StrCat("/proc/self/fd/", file_.descriptor()));
}

}  // namespace traind
