#include "worker/data/formats/compression.h"

#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <memory>
#include <string>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "worker/data/formats/scratch_file.h"

namespace traind {
namespace {

constexpr size_t kChunkBytes = 1 << 20;
constexpr std::string_view kGzipMagic = "\x1F\x8B";
constexpr std::string_view kZstdMagic = "\x28\xB5\x2F\xFD";
// pzstd opens with a frame that is to be skipped.
constexpr std::string_view kZstdSkipMagic = "\x50\x2A\x4D\x18";

using Sink = absl::FunctionRef<absl::Status(std::string_view)>;

absl::Status Gunzip(std::string_view rest, Sink sink) {
  z_stream stream{};
  if (inflateInit2(&stream, 16 + MAX_WBITS) != Z_OK) {
    return Failure("zlib did not start");
  }
  const absl::Cleanup end = [&] { inflateEnd(&stream); };
  std::string buffer(kChunkBytes, 0);
  while (true) {
    const size_t offered = std::min(rest.size(), kChunkBytes);
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(rest.data()));
    stream.avail_in = offered;
    stream.next_out = reinterpret_cast<Bytef*>(buffer.data());
    stream.avail_out = buffer.size();
    const int result = inflate(&stream, Z_NO_FLUSH);
    if (result == Z_BUF_ERROR) return Failure("the gzip data is cut short");
    if (result != Z_OK && result != Z_STREAM_END) {
      return Failure("the gzip data is damaged: ",
                     stream.msg ? stream.msg : "");
    }
    rest.remove_prefix(offered - stream.avail_in);
    RETURN_IF_ERROR(sink({buffer.data(), buffer.size() - stream.avail_out}));
    if (result != Z_STREAM_END) continue;
    // Zeros may pad the last member.
    if (rest.find_first_not_of('\0') == std::string_view::npos) break;
    inflateReset(&stream);
  }
  return absl::OkStatus();
}

absl::Status Unzstd(std::string_view contents, Sink sink) {
  const std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context(
      ZSTD_createDCtx(), ZSTD_freeDCtx);
  // For files made with --long=31.
  ZSTD_DCtx_setParameter(context.get(), ZSTD_d_windowLogMax, 31);
  ZSTD_inBuffer in{contents.data(), contents.size()};
  std::string buffer(kChunkBytes, 0);
  while (true) {
    ZSTD_outBuffer out{buffer.data(), buffer.size()};
    const size_t wanted = ZSTD_decompressStream(context.get(), &out, &in);
    if (ZSTD_isError(wanted)) {
      return Failure("the zstd data is damaged: ", ZSTD_getErrorName(wanted));
    }
    RETURN_IF_ERROR(sink({buffer.data(), out.pos}));
    if (in.pos < in.size) continue;
    if (wanted == 0) return absl::OkStatus();
    if (out.pos < out.size) return Failure("the zstd data is cut short");
  }
}

}  // namespace

bool IsCompressed(std::string_view contents) {
  return contents.starts_with(kGzipMagic) || contents.starts_with(kZstdMagic) ||
         contents.starts_with(kZstdSkipMagic);
}

absl::StatusOr<MappedFile> Decompress(std::string_view contents,
                                      const Path& folder,
                                      int64_t always_allowed_bytes) {
  ASSIGN_OR_RETURN(ScratchFile file, ScratchFile::Create(folder));
  int64_t room =
      std::max(always_allowed_bytes, kMaxExpansion * std::ssize(contents));
  const auto write = [&](std::string_view bytes) {
    room -= std::ssize(bytes);
    if (room >= 0) return file.Write(bytes);
    return Failure("the file expands to over ", kMaxExpansion,
                   " times its size; decompress it first");
  };
  RETURN_IF_ERROR(contents.starts_with(kGzipMagic) ? Gunzip(contents, write)
                                                   : Unzstd(contents, write));
  return file.Map();
}

}  // namespace traind
