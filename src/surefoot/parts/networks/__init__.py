"""Networks: the built-in ones, whose layers are known, and the user's own."""
