"""Parts that the console and the wall draw with."""
