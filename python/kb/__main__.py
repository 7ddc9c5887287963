"""`python -m kb`, which is the `kb` command."""

import sys

from kb.commands import main

sys.exit(main())
