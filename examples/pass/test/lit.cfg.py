import os

import lit.formats

tools, plugin = lit_config.params["tools"], lit_config.params["plugin"]
config.name = "split-reduction"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.test_exec_root = os.path.join(os.path.dirname(plugin), "test")
config.substitutions.append(("%plugin", f"--load-pass-plugin='{plugin}'"))
config.environment["PATH"] = tools + os.pathsep + os.environ["PATH"]
