#ifndef SERVER_HTTP_ASSETS_H_
#define SERVER_HTTP_ASSETS_H_

#include <optional>
#include <string_view>

#include "server/http/http.h"

namespace traind {

// A file of page/, which are compiled in, by its URL's path.
std::optional<HttpBody> FindAsset(std::string_view path);

}  // namespace traind

#endif  // SERVER_HTTP_ASSETS_H_
