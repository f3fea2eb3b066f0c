#ifndef SERVER_HTTP_ASSETS_H_
#define SERVER_HTTP_ASSETS_H_

#include <optional>
#include <string_view>

#include "server/http/http.h"

namespace traind {

// Returns the file of the web page that has this URL path. The files of page/
// are compiled into the binary.
std::optional<HttpBody> FindAsset(std::string_view path);

}  // namespace traind

#endif  // SERVER_HTTP_ASSETS_H_
