#include "Sqlite.h"

#include "llvm/ADT/StringExtras.h"

#include <sqlite3.h>

using namespace kb;
using namespace kb::tune;

static constexpr int kBusyTimeoutMs = 10000;

std::string Row::text() {
  const void *bytes = sqlite3_column_blob(statement, column);
  size_t size = sqlite3_column_bytes(statement, column++);
  return bytes ? std::string(static_cast<const char *>(bytes), size) : "";
}

int64_t Row::integer() { return sqlite3_column_int64(statement, column++); }

double Row::real() { return sqlite3_column_double(statement, column++); }

void Sqlite::Closer::operator()(sqlite3 *handle) const {
  sqlite3_close(handle);
}

/// Escapes all but letters and digits, so that no path reads as an option.
static std::string uriOf(StringRef path) {
  std::string uri = path.starts_with("/") ? "file:" : "file:./";
  for (char c : path)
    uri += llvm::isAlnum(c) ? std::string(1, c)
                            : "%" + llvm::toHex(StringRef(&c, 1));
  return uri;
}

Expected<Sqlite> Sqlite::open(StringRef path, Mode mode) {
  int flags =
      mode == Mode::Immutable ? SQLITE_OPEN_READONLY : SQLITE_OPEN_READWRITE;
  if (mode == Mode::Create)
    flags |= SQLITE_OPEN_CREATE;
  std::string uri =
      uriOf(path) + (mode == Mode::Immutable ? "?immutable=1" : "");
  sqlite3 *handle = nullptr;
  int code =
      sqlite3_open_v2(uri.c_str(), &handle, flags | SQLITE_OPEN_URI, nullptr);
  Sqlite connection;
  connection.handle.reset(handle);
  if (code != SQLITE_OK)
    return connection.failure(code);
  sqlite3_busy_timeout(handle, kBusyTimeoutMs);
  if (mode == Mode::Query) {
    connection.leaveUntouched();
    KB_TRY(connection.run("PRAGMA query_only = ON"));
  }
  return connection;
}

std::string Sqlite::header() const {
  std::string bytes(100, '\0');
  sqlite3_file *file = nullptr;
  sqlite3_file_control(handle.get(), "main", SQLITE_FCNTL_FILE_POINTER,
                       static_cast<void *>(&file));
  file->pMethods->xRead(file, bytes.data(), static_cast<int>(bytes.size()), 0);
  return bytes;
}

Error Sqlite::failure(int code) {
  damaged |= code == SQLITE_CORRUPT || code == SQLITE_NOTADB;
  return invalid("{0}", sqlite3_errmsg(handle.get()));
}

static int bindValue(sqlite3_stmt *statement, int place,
                     const SqlValue &value) {
  if (const auto *integer = std::get_if<int64_t>(&value))
    return sqlite3_bind_int64(statement, place, *integer);
  if (const auto *real = std::get_if<double>(&value))
    return sqlite3_bind_double(statement, place, *real);
  // A null pointer would bind NULL instead of the empty string.
  auto data = [](StringRef text) { return text.empty() ? "" : text.data(); };
  if (const auto *text = std::get_if<StringRef>(&value))
    return sqlite3_bind_text64(statement, place, data(*text), text->size(),
                               SQLITE_STATIC, SQLITE_UTF8);
  StringRef bytes = std::get<Blob>(value).bytes;
  return sqlite3_bind_blob64(statement, place, data(bytes), bytes.size(),
                             SQLITE_STATIC);
}

Error Sqlite::run(const llvm::Twine &sql, ArrayRef<SqlValue> values,
                  llvm::function_ref<void(Row)> onRow) {
  sqlite3_stmt *statement = nullptr;
  int code = sqlite3_prepare_v2(handle.get(), sql.str().c_str(), -1, &statement,
                                nullptr);
  for (size_t i = 0; i < values.size() && code == SQLITE_OK; ++i)
    code = bindValue(statement, static_cast<int>(i + 1), values[i]);
  if (code == SQLITE_OK)
    while ((code = sqlite3_step(statement)) == SQLITE_ROW)
      if (onRow)
        onRow(Row(statement));
  Error error = code == SQLITE_DONE ? Error::success() : failure(code);
  sqlite3_finalize(statement);
  return error;
}

Expected<int64_t> Sqlite::integer(const llvm::Twine &sql) {
  int64_t value = 0;
  KB_TRY(run(sql, {}, [&](Row row) { value = row.integer(); }));
  return value;
}

Error Sqlite::transaction(llvm::function_ref<Error()> body) {
  // A reader that later turns writer fails at once instead of waiting.
  KB_TRY(run("BEGIN IMMEDIATE"));
  Error error = body();
  if (!error)
    error = run("COMMIT");
  if (error)
    llvm::consumeError(run("ROLLBACK"));
  return error;
}

bool Sqlite::hasMoved() const {
  int moved = 0;
  sqlite3_file_control(handle.get(), "main", SQLITE_FCNTL_HAS_MOVED, &moved);
  return moved != 0;
}

void Sqlite::leaveUntouched() {
  sqlite3_db_config(handle.get(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);
}
