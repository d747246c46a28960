"""The backward pass in words: the chain rule written out, and the reason for a NaN or a zero."""
