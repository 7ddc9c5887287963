// The rows of --format csv.

#include "JsonLine.h"

#include "llvm/ADT/StringExtras.h"

#include <nlohmann/json.hpp>

using namespace kb;
using namespace kb::driver;
using Json = nlohmann::ordered_json;

static constexpr std::array kCsvColumns = {
    "name",          "op",
    "device",        "status",
    "message",       "launches",
    "config",        "max_error",
    "compile_s",     "latency_us",
    "floor_us",      "floor_ratio",
    "gb_per_s",      "default_latency_us",
    "file",          "schedule",
    "config_source", "bytes",
    "flops",         "calls",
    "models",        "notes"};

std::string driver::formatCsvHeader() {
  return llvm::join(kCsvColumns, ",") + "\n";
}

static std::string csvText(StringRef text) {
  // A spreadsheet runs a cell that begins like a formula, even in quotes.
  StringRef start = text.ltrim();
  bool isFormula = !start.empty() && StringRef("=+-@").contains(start.front());
  std::string cell = isFormula || start.size() < text.size() ? "\"'" : "\"";
  for (char c : text)
    cell.append(c == '"' ? 2 : 1, c);
  return cell + "\"";
}

static std::string csvCell(const Json &value) {
  if (value.is_string())
    return csvText(value.get<std::string>());
  if (value.is_array())
    return csvText(llvm::join(value.get<std::vector<std::string>>(), "; "));
  std::string text = value.dump();
  return text == "null" ? "" : text;
}

std::string driver::formatCsvRow(const CaseRun &run, const DeviceInfo &device) {
  Json line = Json::parse(formatJsonLine(run, device));
  std::vector<std::string> cells;
  cells.reserve(kCsvColumns.size());
  for (const char *column : kCsvColumns)
    cells.push_back(csvCell(line[column]));
  return llvm::join(cells, ",") + "\n";
}
