# The target KBSqlite. It names the library and not its path: conda-forge's has
# no SONAME, so a binary would record that path and could not leave the machine.

find_package(SQLite3 REQUIRED)
cmake_path(GET SQLite3_LIBRARY PARENT_PATH sqlite_folder)
cmake_path(GET SQLite3_LIBRARY FILENAME sqlite_file)

add_library(KBSqlite INTERFACE)
target_include_directories(KBSqlite SYSTEM INTERFACE ${SQLite3_INCLUDE_DIRS})
target_link_directories(KBSqlite INTERFACE ${sqlite_folder})
target_link_libraries(KBSqlite INTERFACE -l:${sqlite_file})
