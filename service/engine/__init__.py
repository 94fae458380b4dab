"""What runs a stream's operations: queues, threads, memory and the streams in it."""
