"""The one training loop, and the state that it saves."""
