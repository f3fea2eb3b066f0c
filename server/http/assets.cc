#include "server/http/assets.h"

#include <map>

namespace traind {
namespace {

struct Asset {
  std::string_view name, text;
};

constexpr Asset kAssets[] = {
#include "server/http/assets.inc"
};

}  // namespace

std::optional<HttpBody> FindAsset(std::string_view path) {
  const std::map<std::string_view, std::string> types = {
      {".css", "text/css"},
      {".html", "text/html"},
      {".js", "text/javascript"},
      {".svg", "image/svg+xml"}};
  for (const auto& [name, text] : kAssets) {
    if (name == (path == "/" ? "/index.html" : path))
      return HttpBody{
          types.at(name.substr(name.rfind('.'))) + "; charset=utf-8",
          std::string(text)};
  }
  return std::nullopt;
}

}  // namespace traind
