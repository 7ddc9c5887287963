"""A Ray cluster of two nodes on the loopback address, for as long as standard input is open.

It prints its address. After a line on its input, it kills the second node.
"""

import os
import sys

os.environ.update(
    # Despite its name, this keeps Ray from looking for the machine's outward address on Linux too.
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_memory_monitor_refresh_ms="0",
    RAY_enable_worker_prestart="0",
)

from ray._private.node import Node
from ray.cluster_utils import Cluster

# Even with the dashboard and the statistics off, that process asks cloud providers' metadata
# addresses where it runs. So it must not start at all.
assert callable(Node.start_api_server)
Node.start_api_server = lambda *_, **__: None

cluster = Cluster(enable_token_auth=False)
common = {"node_ip_address": "127.0.0.1", "include_log_monitor": False}
cluster.add_node(include_dashboard=False, no_monitor=True, env_vars={"NODE": "head"}, **common)
second = cluster.add_node(env_vars={"NODE": "second"}, **common)
print(cluster.address, flush=True)
if sys.stdin.readline():
    cluster.remove_node(second, allow_graceful=False)
    sys.stdin.read()
cluster.shutdown()
