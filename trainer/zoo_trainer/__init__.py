"""The one training loop. It knows no model, no data format and no command line."""
