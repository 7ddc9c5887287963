// The little of SQLite that the tuning database needs, with errors as values.

#ifndef KB_LIB_TUNE_SQLITE_H
#define KB_LIB_TUNE_SQLITE_H

#include "kb/Support/Tensor.h"

#include "llvm/ADT/STLFunctionalExtras.h"

#include <memory>
#include <variant>

struct sqlite3;
struct sqlite3_stmt;

namespace kb::tune {

struct Blob {
  StringRef bytes;
};
using SqlValue = std::variant<int64_t, double, StringRef, Blob>;

/// Gives a result row's columns, from left to right.
class Row {
public:
  explicit Row(sqlite3_stmt *statement) : statement(statement) {}
  std::string text();
  int64_t integer();
  double real();

private:
  sqlite3_stmt *statement;
  int column = 0;
};

class Sqlite {
public:
  enum class Mode : uint8_t {
    Create,
    /// It writes only to undo what a killed writer left half done.
    Query,
    /// Takes no locks and reads no log, so it needs no right to write at all.
    Immutable,
  };
  static Expected<Sqlite> open(StringRef path, Mode mode);

  /// Runs one statement, with `values` for its question marks.
  Error run(const llvm::Twine &sql, ArrayRef<SqlValue> values = {},
            llvm::function_ref<void(Row)> onRow = nullptr);
  Expected<int64_t> integer(const llvm::Twine &sql);
  /// Commits all that `body` does, or nothing.
  Error transaction(llvm::function_ref<Error()> body);

  /// The file's first 100 bytes, with zeros for those it lacks. No other code
  /// may read them: closing a file frees all the process's locks on it.
  std::string header() const;

  /// Whether some error has said that the file is damaged.
  bool sawDamage() const { return damaged; }
  /// Whether the file is no longer at its path.
  bool hasMoved() const;
  /// Stops the connection from moving the log into the file as it closes.
  void leaveUntouched();

private:
  struct Closer {
    void operator()(sqlite3 *handle) const;
  };
  Error failure(int code);

  std::unique_ptr<sqlite3, Closer> handle;
  bool damaged = false;
};

} // namespace kb::tune

#endif // KB_LIB_TUNE_SQLITE_H
