#ifndef WORKER_DATA_FORMATS_PYTHON_LITERAL_H_
#define WORKER_DATA_FORMATS_PYTHON_LITERAL_H_

#include <optional>
#include <string>
#include <string_view>

namespace traind {

// Rewrites a list, tuple, dict or array as JSON, from the way that Python or
// NumPy prints it. That is what pandas leaves in a table's cell. The result is
// valid JSON only if the text was well formed. Returns nothing for any other
// text, and for an array that was shortened with "...".
std::optional<std::string> PythonToJson(std::string_view text);

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_PYTHON_LITERAL_H_
