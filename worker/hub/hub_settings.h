// Reads the environment variables of huggingface_hub.
#ifndef WORKER_HUB_HUB_SETTINGS_H_
#define WORKER_HUB_HUB_SETTINGS_H_

#include <string>

#include "common/fs/file.h"

namespace traind {

struct HubSettings {
  static HubSettings FromEnvironment();

  // Has no slash at its end.
  std::string endpoint;
  // Is HF_TOKEN, or else what `hf auth login` has saved. It may be empty.
  std::string token;
  Path cache;
};

// Returns true if a variable such as HF_HUB_OFFLINE says yes.
bool IsSwitchedOn(const char* variable);

inline constexpr char kDefaultHubEndpoint[] = "https://huggingface.co";

}  // namespace traind

#endif  // WORKER_HUB_HUB_SETTINGS_H_
