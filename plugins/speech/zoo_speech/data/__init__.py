"""The layouts that speech is read from."""
