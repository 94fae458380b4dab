"""One revision for each format. Never change one that has been released."""
