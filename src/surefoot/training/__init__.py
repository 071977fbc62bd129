"""Recipes over the parts, and the loops that train and evaluate with them."""
