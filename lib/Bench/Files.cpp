// Version 1.0 of the .npy format.

#include "kb/Bench/Files.h"

#include "kb/Support/Output.h"
#include "kb/Workload/Fill.h"

#include "llvm/Support/EndianStream.h"
#include "llvm/Support/MathExtras.h"
#include "llvm/Support/raw_ostream.h"

using namespace kb;

static bool isWidened(DType dtype) {
  return dtype == DType::BF16 || isFloat8(dtype);
}

static std::string typeCode(DType dtype) {
  if (dtype == DType::Bool)
    return "|b1";
  if (isWidened(dtype))
    return "<f4";
  char integer = isSignedInteger(dtype) ? 'i' : 'u';
  return llvm::formatv("<{0}{1}", isFloat(dtype) ? 'f' : integer,
                       byteWidth(dtype));
}

Error bench::writeNpy(StringRef path, DType dtype, ArrayRef<int64_t> shape,
                      StringRef elements) {
  std::string header =
      "{'descr': '" + typeCode(dtype) + "', 'fortran_order': False, 'shape': (";
  for (int64_t size : shape)
    header += std::to_string(size) + ",";
  header += ")}";
  // The data begin at a multiple of 64, after 10 bytes and a final newline.
  header.resize(llvm::alignTo(header.size() + 11, 64) - 11, ' ');
  header += '\n';

  std::string bytes;
  llvm::raw_string_ostream os(bytes);
  os << "\x93NUMPY\x01" << '\0';
  llvm::support::endian::write(os, static_cast<uint16_t>(header.size()),
                               llvm::endianness::little);
  os << header;
  if (!isWidened(dtype))
    os << elements;
  else
    for (size_t at = 0; at < elements.size(); at += byteWidth(dtype))
      llvm::support::endian::write(
          os, static_cast<float>(decodeElement(dtype, elements.data() + at)),
          llvm::endianness::little);
  return writeFile(path, std::move(bytes));
}
