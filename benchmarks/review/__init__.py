"""What review's labels teach and prove, and which images are sent to a person."""
