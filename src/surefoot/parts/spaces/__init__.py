"""The spaces that a policy reads and acts in, and the translation to and from an env's values."""
