"""A real Ray cluster of two nodes on loopback. It prints its address, and runs until its input ends."""

import sys

from acclimate.service.cluster.connection import self_contained

if __name__ == "__main__":
    with self_contained():
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        for _ in range(2):
            cluster.add_node(num_cpus=2, object_store_memory=200_000_000, include_dashboard=False)
    print(cluster.address, flush=True)
    sys.stdin.read()
    cluster.shutdown()
