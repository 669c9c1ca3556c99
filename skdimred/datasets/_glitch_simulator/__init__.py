"""A simulator of Gravity Spy's glitch classes."""
