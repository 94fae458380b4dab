"""A better bundle from a server's features and labels. It needs no torch."""
