"""One client's images in order, and what is learnt from them."""
