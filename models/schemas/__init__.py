"""What goes over the wire. It needs only pydantic, so the client can do without the rest."""
