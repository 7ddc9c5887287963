# Tells lit where this build and LLVM's test tools are. conda-forge keeps
# FileCheck and its companions under libexec/.
file(CONFIGURE OUTPUT lit.site.cfg.py CONTENT [[
config.kb_source_dir = r"@PROJECT_SOURCE_DIR@"
config.kb_build_dir = r"@PROJECT_BINARY_DIR@"
config.llvm_tool_dirs = [r"@LLVM_TOOLS_BINARY_DIR@", r"@LLVM_INSTALL_PREFIX@/libexec/llvm"]
lit_config.load_config(config, r"@CMAKE_CURRENT_SOURCE_DIR@/lit.cfg.py")
]] @ONLY)
