"""`kb sweep`: kb-run's cases spread over workers. docs/sweeps.md is the manual.

The command is public, and no name in here is.

job.py       what the driver and the workers say to each other
worker.py    runs one task with kb-run
local.py     the workers of this machine; cluster.py those of Ray
schedule.py  hands out tasks, and again after a loss
collect.py   puts results into the driver's folders and database
"""
