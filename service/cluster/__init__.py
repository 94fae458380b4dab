"""Many machines: stateless ingress replicas on Ray Serve, in front of shards that each run an engine."""
