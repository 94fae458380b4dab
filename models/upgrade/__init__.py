"""Opens what earlier releases stored. Version 1 of each format is that of release 0.1.0."""
