"""From pixels to features: backbones, adapters and runtimes."""
