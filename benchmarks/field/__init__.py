"""The field sets: real shifts between labs, materials, cameras and countries."""
