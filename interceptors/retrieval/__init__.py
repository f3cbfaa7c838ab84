"""Reading artifacts back: the two tools, how they are offered, and the hidden rounds that answer them."""
