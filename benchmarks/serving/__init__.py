"""Throughput and latency, against static servers and a bare loop."""
