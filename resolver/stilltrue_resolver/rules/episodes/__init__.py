"""Episodes, the changes that match them, and the recognition questions learned from them."""
