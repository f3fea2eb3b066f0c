// The core of a library that tests preload into traind's programs, to make a
// disk fail. faulty_disk.py drives it through the folder in $FAULTY_DISK:
//
//   root/    is the disk. No call outside it is touched.
//   rules/   has a file for each fault that is waiting for its call.
//   fired    gets a line for each fault that has happened.
//   off      exists while the power is off.
//   synced/  has, by inode number, what a power loss would leave.
//   lost/    marks the bytes of a file that a failed sync has dropped.
//   removed/ keeps removed inodes, so that no number is used twice.
#ifndef TESTS_DISK_OPERATION_H_
#define TESTS_DISK_OPERATION_H_

#include <cstdint>
#include <string>

namespace traind::faulty_disk {

// Stands for one call on a file. If that file is on the disk, the operation
// holds the disk's lock and applies the rules. A rule may end the process here.
class Operation {
 public:
  // `name` is the word that rules have for the call. A null `path` means the
  // descriptor's own file.
  Operation(const char* name, int descriptor, const char* path = nullptr);
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  ~Operation();

  bool on_disk() const { return lock_ >= 0; }
  // Returns true if a rule with this effect has fired.
  bool Has(const char* effect) const { return effect_ == effect; }
  // Returns true, and sets errno, if the call is to fail.
  bool Fails() const;

  // Records the file's bytes, or the folder's entries, as being on disk.
  void Sync() const;
  // Does what Linux does after a failed sync. The unsynced bytes can still be
  // read, but no later sync writes them.
  void DropUnsynced() const;
  // Follows a write that ended at `end`, or at the file's position if that is
  // negative.
  void NoteWrite(int64_t end, int64_t count) const;
  // Comes before the path is removed or replaced. An empty folder is gone
  // afterwards, and the result is then true.
  bool KeepInode() const;

 private:
  void ApplyRules(const char* name);
  std::string RecordIn(const char* folder) const;

  const int descriptor_;
  int lock_ = -1;
  std::string path_;
  std::string effect_;
};

}  // namespace traind::faulty_disk

#endif  // TESTS_DISK_OPERATION_H_
