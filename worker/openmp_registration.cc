// Keeps LLVM's OpenMP runtime from leaving a file in /dev/shm.
//
// To notice a second copy of itself, the runtime creates the shared memory
// object __KMP_REGISTERED_LIB_PID_UID. It removes that only at a normal exit,
// which a rank never has. If the object is empty, as after a kill at the wrong
// moment, the next process with that id maps it and dies of SIGBUS. No setting
// turns this off, so the worker replaces shm_open, and gives the runtime a file
// without a name. All of the worker's libraries share one copy of the runtime.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>

#include <cerrno>
#include <string_view>

extern "C" int shm_open(const char* name, int oflag, mode_t mode) {
  if (std::string_view(name).starts_with("/__KMP_REGISTERED_LIB_")) {
    if ((oflag & O_CREAT) != 0) return memfd_create("openmp", MFD_CLOEXEC);
    // At a normal exit, the runtime looks for an object to remove.
    errno = ENOENT;
    return -1;
  }
  const auto original =
      reinterpret_cast<decltype(&shm_open)>(dlsym(RTLD_NEXT, "shm_open"));
  return original(name, oflag, mode);
}
