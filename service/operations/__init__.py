"""All that a server can be asked to do. Each operation is declared here, once, for a single server and a cluster."""
