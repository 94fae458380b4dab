"""What outlives the process: streams, their events and their snapshots."""
