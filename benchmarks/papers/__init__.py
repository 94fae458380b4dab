"""The DRM and MAP papers' experiments, through the product's own trainer and streams."""
