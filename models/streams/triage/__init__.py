"""Which answers a person should look at."""
